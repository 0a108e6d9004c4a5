# Jetson Orin Nano. Its 4 or 8 GB are shared with the CPU, so the builder gets little.
workspace_mb: 1024
