_target_: geoloc.training.encoder.losses.PlaceLoss
margin: 0.1  # in cosine similarity
temperature: 0.07
visits: 4  # how often a group of classes is seen before the next
