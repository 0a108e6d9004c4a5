# Jetson AGX Orin.
workspace_mb: 4096
optimization_level: 4
