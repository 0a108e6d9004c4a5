# The RTX card in this machine.
workspace_mb: 4096
optimization_level: 5
