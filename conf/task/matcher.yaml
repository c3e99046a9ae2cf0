_target_: geoloc.training.matcher.fine_task.FineStageTask
matcher: null  # a matcher.safetensors to continue from; by default the pretrained one
restart: false  # train the fine stage from scratch
learning_rate: 4e-3
weight_decay: 0.01
