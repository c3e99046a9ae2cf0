defaults:
  - default
  - _self_

strategy: ddp
devices: auto
num_nodes: 1
