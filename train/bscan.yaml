# The B-scan demo checkpoint. A set with an `instrument` starts from the B-scan defaults.
#
#   dmcep synth bscan --out runs/bscan --count 2000 --seed 1
#   dmcep train --data runs/bscan --out runs/bscan-model --recipe train/bscan.yaml
model:
  width: 0.125
validate_every: 5
schedule:
  epochs: 50
  learning_rate: 0.006
  augment:
    degraded: 0.15
