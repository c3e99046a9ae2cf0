# @package _global_
# The second encoder in the package, which rechecks close cases: DINOv2's first four blocks. Add data.root=DIR.
defaults:
  - shipped_encoder
  - override /model: second_encoder
  - _self_

task:
  learning_rate: 3e-5  # Low, so that it keeps what makes it differ from the first encoder.
  compile: false
augment:
  # One window of the transformer, at a pose that has converged.
  geometry: {positive_px: 128, shift_px: 36, turn_deg: 4, scale: 0.06, steered_share: 0}
trainer:
  max_epochs: 1
loader:
  batch_size: 16
  steps_per_epoch: 50
  workers: 0
  memory_gb: 2
