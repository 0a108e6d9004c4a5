# Raw files named by their time in milliseconds, placed by a GNSS log.
source:
  raw_size: [2048, 2048]
  name_unit_s: 0.001
position:
  log: gnss.csv
  start_m: 12000
  frame_length_m: 1.1
