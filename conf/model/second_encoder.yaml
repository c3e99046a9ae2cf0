_target_: geoloc.models.second_encoder.SecondEncoder
backbone: facebook/dinov2-small
block_count: 4
pretrained: true  # from huggingface.co, fetched once
