defaults:
  - _self_
  - task: encoder
  - model: resnet18
  - loss: triplet
  - augment: seasonal
  - trainer: default
  - logger: wandb
  - data: generated
  - experiment: null

job: geoloc.training.run.train_on_pairs
seed: 0
resume: null  # the directory of an interrupted run, with the same other arguments
imports: []  # your modules that a weights file may take its backbone from

loader:
  batch_size: 16  # pairs, in each process
  steps_per_epoch: 100  # a validation and a checkpoint follow each epoch
  workers: 0  # threads that decode the imagery, beyond the first
  memory_gb: 2  # of the training device, for imagery; more data is streamed, a shard each epoch
  augment_validation: true  # a change of date alone is too easy to choose weights by

split:
  validation: []
  validation_share: 0.1
  max_validation_sites: 64
  test: []  # never trained or validated on; the trained encoder is compared with the pretrained one there
  exclude: []

decision:  # fitted for a new encoder or matcher when it has been trained
  trials: 120  # simulated on the validation sites; with 0 and no evidence, the pretrained coefficients stay
  restart: false  # fit from zero coefficients, not from the pretrained ones; it needs 1,000 trials or more
  evidence: []  # stored trials, as .jsonl.gz files
  false_fix_rate: 0.0002
  encoder: null  # the weights that are used with a new matcher; by default the pretrained one
  matcher: null  # the weights that are used with a new encoder

hydra:
  run:
    dir: ${run_folder:${resume},outputs/train/${now:%Y-%m-%d_%H-%M-%S}}
  job_logging:
    root: {level: WARNING}
    loggers: {geoloc: {level: INFO}}
