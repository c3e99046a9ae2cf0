# @package _global_
# CosFace classification loss on the encoder, under seasonal and cross-sensor augmentation.
defaults:
  - override /loss: place
  - override /augment: seasonal
