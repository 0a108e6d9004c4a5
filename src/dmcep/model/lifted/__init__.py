"""An imported ONNX graph as a PyTorch module."""
