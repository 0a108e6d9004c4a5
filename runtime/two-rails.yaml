# A camera over each rail, for `dmcep run` without --source. Measure each figure on your own car.
line: North Main, up track
source:
  name_unit_s: 0.001
position:
  log: gnss.csv
  start_m: 12000
  frame_length_m: 1.1
cameras:
  - {name: port, source: frames/port, rail: left, along_m: 0, across_m: -0.75}
  - {name: starboard, source: frames/starboard, rail: right, along_m: 1.3, across_m: 0.75}
