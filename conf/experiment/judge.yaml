# @package _global_
# The default matcher's coarse stage and its match classifier, on true candidates and mined hard negatives.
defaults:
  - override /task: judge

job: geoloc.training.matcher.coarse_job.train_coarse_stage
mining:
  trials: 4280  # each gives up to four examples, of about 80 kB
  validation_trials: 300
trainer:
  max_epochs: 5
