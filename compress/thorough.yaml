# No short rounds: nearly all of the time goes to the long round. It ends within 90 minutes.
minutes: 85
free_channels: false
rounds: 0
long_round: true
long_cut: 0.35
recovery:
  epochs: 80
