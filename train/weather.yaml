# For open track: a third of the views have rain, snow or fog.
schedule:
  augment:
    weather: 0.33
