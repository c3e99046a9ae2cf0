# @package _global_
# Triplet margin loss on the encoder, under seasonal and cross-sensor augmentation.
defaults:
  - override /loss: triplet
  - override /augment: seasonal
