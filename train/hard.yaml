# Trains the packaged checkpoint further, with `--init`, on hard and plain scenes together. List the
# `train` folders of both of these in one data.yaml, and the `val` folder of the first:
#   dmcep synth track --hard --out hard --count 3579 --seed 1
#   dmcep synth track --out plain --count 800 --seed 1
validate_every: 3
schedule:
  epochs: 24
  steps_per_epoch: 200
  learning_rate: 0.002
  finish: 0.04
  augment:
    degraded: 0.05
    stream_dropout: 0.1
