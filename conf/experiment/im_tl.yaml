# @package _global_
# The Siamese network of the im_tl baseline. With data=aerial, this makes its pretrained weights.
defaults:
  - override /task: im_tl

trainer:
  max_epochs: 7
augment:
  geometry:  # what remains between the rotations and scales that it tries
    anchor_px: 96
    positive_px: 144
    turn_deg: 6
    scale: 0.08
    perspective: 0.04
    cut_share: 0.2
