_target_: geoloc.baselines.training.im_tl.ImTlTask
learning_rate: 4e-3
weight_decay: 0.01
