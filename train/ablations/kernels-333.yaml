# DMCEP with three equal SMCFA kernels in place of 3, 5 and 7.
model: {width: 0.125, smcfa: [3, 3, 3]}
size: 256
validate_every: 100
schedule: {epochs: 10, steps_per_epoch: 50, learning_rate: 0.005, crop: 128, finish: 0}
