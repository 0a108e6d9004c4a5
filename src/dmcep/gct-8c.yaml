# Like the GCT-8C: the colours are those that the B-scan paper names, and the values are ours.
# Copy this file, and take the colours and rows from one of your instrument's own images.
width: 1325
height: 346
mm_per_px: 2.0
background: [255, 255, 255]  # Red, green, blue.
line_colour: [170, 170, 170]
line_rows: [110, 270, 332]
probes:
  A: [200, 20, 130]   # 70°, skewed, forward: dark pink
  B: [130, 235, 110]  # 70°, skewed, backward: light green
  C: [140, 80, 20]    # 70°, skewed the other way, forward: brown
  D: [0, 220, 230]    # 70°, skewed the other way, backward: cyan
  E: [0, 0, 0]        # 70°, straight, forward: black
  F: [255, 150, 220]  # 70°, straight, backward: light pink
  G: [0, 150, 0]      # 37°, forward: green
  H: [0, 0, 255]      # 37°, backward: blue
  I: [255, 0, 0]      # 0°: red
