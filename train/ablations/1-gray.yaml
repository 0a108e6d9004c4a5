# The gray stream alone.
model: {width: 0.125, streams: [image], smcfa: []}
size: 256
validate_every: 100
schedule: {epochs: 10, steps_per_epoch: 50, learning_rate: 0.005, crop: 128, finish: 0}
