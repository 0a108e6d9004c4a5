# The first stage of the demo checkpoint: the full architecture at width 0.25 and 320 pixels.
#
#   dmcep synth track --out runs/track --count 3579 --seed 1
#   dmcep train --data runs/track --out runs/small --recipe train/small.yaml
#   dmcep train --data runs/track --out runs/settled --recipe train/small-settle.yaml --init runs/small/best.safetensors
from_scratch: true
schedule:
  epochs: 16
  finish: 0.06
  finish_frozen: false
