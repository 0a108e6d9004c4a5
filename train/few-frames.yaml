# For a set of a few dozen to a few hundred frames: a fixed number of steps, however few there are.
schedule:
  epochs: 30
  steps_per_epoch: 40
  augment:
    scale: 0.3
    light: 0.4
