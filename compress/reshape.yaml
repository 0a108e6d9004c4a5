# No short rounds: nearly all of its 85 minutes go to the long round, which reshapes the network.
minutes: 85
free_channels: false
rounds: 0
long_round: true
long_cut: 0.35
recovery:
  epochs: 80
