# Trains the packaged checkpoint further on hard and plain scenes together. docs/benchmarks.md
# shows how the data set is made.
validate_every: 3
schedule:
  epochs: 24
  steps_per_epoch: 200
  learning_rate: 0.002
  finish: 0.04
  augment:
    degraded: 0.05
    stream_dropout: 0.1
