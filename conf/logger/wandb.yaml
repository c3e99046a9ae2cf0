# Beside the CSV log, which is always written.
wandb:
  _target_: pytorch_lightning.loggers.WandbLogger
  project: geoloc
  save_dir: ${hydra:runtime.output_dir}
  offline: true  # upload later with `wandb sync`, or set it to false
