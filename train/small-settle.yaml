# The second stage of the demo checkpoint: 2,000 gentler steps, with some degraded frames.
validate_every: 80
schedule:
  epochs: 80
  steps_per_epoch: 25
  learning_rate: 0.0005
  weight_decay: 0.01
  finish: 0.08
  augment:
    degraded: 0.08
