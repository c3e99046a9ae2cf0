# @package _global_
# Position as classification, one small network per area. It writes a table, not an encoder.
job: geoloc.baselines.positions.run.classify_positions

positions:
  blocks: [residual]  # and inception, dense
  areas: 16
  window_px: 300
  steps: 20  # each way, so 400 classes
  step_m: 0.5
  step_px: 2  # the area is resampled to make this so
  latitude_deg: 40  # of the sun that lights the test copies
  learning_rate: 1e-4
  weight_decay: 1e-3
  dropout: 0.6

trainer:
  max_epochs: 10
  enable_checkpointing: false
loader:
  batch_size: 20
