_target_: geoloc.training.encoder.task.EncoderTask
model: ${model}
loss: ${loss}
learning_rate: 2e-3
trunk_rate: 0.5
frozen_stages: 0  # leading stages that do not learn; 2 is the stem and layer1 of a ResNet
weight_decay: 0.01
compile: false  # torch.compile on a GPU; it takes about a minute, and pays in longer runs
