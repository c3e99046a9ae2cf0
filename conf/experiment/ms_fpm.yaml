# @package _global_
# The descriptor of the ms_fpm baseline. With data=aerial, this makes its pretrained weights.
defaults:
  - override /task: ms_fpm

trainer:
  max_epochs: 6
augment:
  geometry:  # its patches are neither rotated nor scaled, so the descriptor must be invariant to both
    turn_deg: 11
    scale: 0.12
    perspective: 0.04
    cut_share: 0
