defaults:
  - resnet18
  - _self_

backbone: mobilenetv2_100.ra_in1k
