# @package _global_
# InfoNCE on the encoder, under seasonal and cross-sensor augmentation.
defaults:
  - override /loss: infonce
  - override /augment: seasonal
