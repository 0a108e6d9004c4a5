# The baseline with SMCFA.
model: {width: 0.125, fusion: concat}
size: 256
validate_every: 100
schedule: {epochs: 10, steps_per_epoch: 50, learning_rate: 0.005, crop: 128, finish: 0}
