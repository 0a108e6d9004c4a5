# For a few dozen frames with large objects, which crops would cut.
validate_every: 1
schedule:
  epochs: 8
  steps_per_epoch: 40
  batch: 6
  crop: 0
  finish: 0.25
  learning_rate: 0.002
  augment:
    scale: 0.3
    light: 0.4
    mosaic: 0.5
