# For a set of a few hundred frames: a fixed number of steps, however few frames there are.
schedule:
  epochs: 20
  steps_per_epoch: 40
  augment:
    scale: 0.3
    light: 0.4
