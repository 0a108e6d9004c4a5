"""Engines of TensorRT or TensorRT for RTX: building, caching, running and profiling them."""
