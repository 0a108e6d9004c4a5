# For `dmcep import FILE.onnx --spec`: a two-stream detector. docs/importing.md lists every key.
names: [fastener, washer_miss, nut_miss]
resize: letterbox
boxes: cxcywh
image:
  input: gray
  scale: 1/255
depth:
  input: depth
  clip: [0, 20000]
  scale: 1/20000
