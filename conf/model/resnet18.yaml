_target_: geoloc.models.encoder.Encoder
backbone: resnet18.a1_in1k  # a timm CNN or vision transformer, or your own as module:Class
dimensions: 128
pretrained: true  # ImageNet weights from huggingface.co, fetched once
