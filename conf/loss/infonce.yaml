_target_: geoloc.training.encoder.losses.InfoNceLoss
temperature: 0.07
memory_batches: 0  # earlier batches that are mined for hard negatives
