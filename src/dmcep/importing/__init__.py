"""Makes another framework's ONNX detector take and give what our own graphs do."""
