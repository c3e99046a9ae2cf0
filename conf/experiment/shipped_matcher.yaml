# @package _global_
# The fine stage of the matcher in the package; `judge` trains its coarse stage. Add data.root=DIR.
defaults:
  - loftr_seasonal
  - override /data: aerial
  - _self_

task:
  restart: true
trainer:
  max_epochs: 8
loader:
  steps_per_epoch: 200
