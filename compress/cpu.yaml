target: cpu
