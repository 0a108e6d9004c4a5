# A deeper first cut and a longer recovery than the defaults. It ends within 90 minutes.
minutes: 85
cut: 0.37
recovery:
  epochs: 80
  learning_rate: 0.0015
