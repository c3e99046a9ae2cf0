# Fine-tune the encoder in the package, or with model.path=FILE any other.
_target_: geoloc.models.encoder.Encoder.load
path: null
