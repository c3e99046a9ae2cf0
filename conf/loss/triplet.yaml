_target_: geoloc.training.encoder.losses.TripletLoss
margin: 0.2  # in cosine similarity
mining: semihard  # or hard
