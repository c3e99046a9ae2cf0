# @package _global_
# The stages of recipe_gpu, with a budget for a CPU. Add data.root=DIR.
defaults:
  - recipe_gpu
  - _self_

recipe:
  encoder:
    task: {trunk_rate: 0.5, compile: false}
    trainer: {max_epochs: 24}
    loader: {batch_size: 16, steps_per_epoch: 500, workers: 0, memory_gb: 2}
  fine:
    loader: {batch_size: 16, steps_per_epoch: 200, workers: 0, memory_gb: 2}
  coarse:
    mining: {trials: 4280, validation_trials: 300}
  acceptance:
    decision: {trials: 2000}
