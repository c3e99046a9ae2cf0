# @package _global_
# A flight's confident fixes, paired with its map. It fine-tunes the pretrained encoder at a low learning rate, as there are few.
defaults:
  - override /model: shipped
  - override /loss: infonce

data:
  root: ???  # a directory with map.tif, frames/ and, optionally, telemetry.csv and dem.tif
  index: null  # a built index of that map
  crs: null  # for a map that does not state its own
  min_confidence: 0.9
  validation_share: 0.2
  sources:
    flight:
      weight: 1
      sites:
        _target_: geoloc.training.data.flight.extract_flight_sites
        root: ${data.root}
        min_confidence: ${data.min_confidence}
        validation_share: ${data.validation_share}
        encoder: ${oc.select:model.path,null}
        index: ${data.index}
        crs: ${data.crs}
split:
  validation: ["validation_*"]
augment:
  geometry:  # a site is no larger than one frame
    anchor_px: 96
    positive_px: 128
    shift_px: 48
loader:
  augment_validation: false  # these are real frames, as the next flight will bring them
task:
  frozen_stages: 2
  learning_rate: 4e-4
decision:
  trials: 0  # the few validation frames make too small a map to contain hard negatives
