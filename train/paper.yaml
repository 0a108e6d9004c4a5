# The paper's recipe. It needs a GPU: the network costs 457 GFLOP a frame.
model:
  width: 1
size: 640
validate_every: 1
schedule:
  epochs: 300
  optimizer: sgd
  learning_rate: 0.01
  final_rate: 0.01
  momentum: 0.937
  weight_decay: 0.0005
  warmup: 0.01
  crop: 0
  finish: 0.03
