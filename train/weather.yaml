# For open track: a third of the augmented samples have rain, snow or fog.
schedule:
  augment:
    weather: 0.33
