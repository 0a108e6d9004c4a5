# More rounds and longer recovery than the defaults. It ends within 90 minutes.
minutes: 85
rounds: 4
recovery:
  epochs: 32
