# Without a GPU, accuracy is measured on the simulated graph and speed is a labelled estimate.
target: tensorrt
