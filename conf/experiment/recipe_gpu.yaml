# @package _global_
# A full set of weights from ImageNet, with a budget for one GPU. Add data.root=DIR.
defaults:
  - override /data: aerial
  - override /logger: csv

job: geoloc.training.recipe.job.run_recipe
trainer:
  benchmark: true
  log_every_n_steps: 100

recipe:  # the settings of each stage, over those of its experiment
  encoder:  # experiment=shipped_encoder
    task: {learning_rate: 2e-3, trunk_rate: 1, compile: true}
    trainer: {max_epochs: 10}
    loader: {batch_size: 192, steps_per_epoch: 2000, workers: 8, memory_gb: 8}
  fine:  # experiment=shipped_matcher
    trainer: {max_epochs: 8}
    loader: {batch_size: 64, steps_per_epoch: 1000, workers: 8, memory_gb: 8}
  coarse:  # experiment=judge
    mining: {trials: 12000, validation_trials: 600}
    trainer: {max_epochs: 5}
  acceptance:  # experiment=decision
    decision: {restart: true, trials: 6000, false_fix_rate: 0.0002}
