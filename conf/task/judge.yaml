_target_: geoloc.training.matcher.coarse_task.CoarseStageTask
matcher: null  # gives the fine stage, and aligns the examples as they are mined; by default the pretrained one
attention: true
learning_rate: 6e-3
weight_decay: 0.02
