# TensorRT for RTX only: build for Ampere and Ada cards, on a machine that needs no GPU.
capabilities: [86, 89]
