_target_: geoloc.baselines.training.ms_fpm.MsFpmTask
learning_rate: 4e-3
weight_decay: 0.01
