# The B-scan paper's fine-tuning. It needs a trained network to start from:
#
#   dmcep train --data DATA --out runs/paper --init CHECKPOINT --recipe train/bscan-paper.yaml
size: 608
validate_every: 50
schedule:
  epochs: 10000
  steps_per_epoch: 0
  batch: 16
  optimizer: sgd
  learning_rate: 0.0001
  momentum: 0.9
  weight_decay: 0.0005
  crop: 0
