# Jetson Orin NX, with 8 or 16 GB shared with the CPU.
optimization_level: 4
