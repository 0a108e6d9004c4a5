# One deep cut and longer fine-tuning than the defaults. It ends within 90 minutes.
minutes: 85
free_channels: false
cut: 0.52
recovery:
  epochs: 80
  learning_rate: 0.0015
