# For `dmcep run --config`. Measure each figure on your own car.
position:
  start_m: 0
  direction: increasing
  metres_per_frame: 0.8
  frame_length_m: 1.1
  ahead: bottom
