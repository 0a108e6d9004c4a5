"""The DMCEP network, its checkpoints and the PyTorch backend."""
