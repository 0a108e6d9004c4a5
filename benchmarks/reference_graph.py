"""Writes the graph that `dmcep gate` times speed against.

    python benchmarks/reference_graph.py src/dmcep/benchmarks/reference.onnx

Every stored baseline depends on this graph, so changing it needs a new baseline format.
"""

import sys

import onnx

# Full and pointwise convolutions, pooling and a concatenation, on maps of a detector's size.
GRAPH = """
<ir_version: 9, opset_import: ["" : 19]>
reference (float[1, 16, 96, 96] x) => (float[1, 32, 48, 48] y) {
    shape1 = Constant <value = int64[4] {32, 16, 3, 3}> ()
    shape2 = Constant <value = int64[4] {32, 32, 3, 3}> ()
    shape3 = Constant <value = int64[4] {32, 64, 1, 1}> ()
    w1 = ConstantOfShape <value = float[1] {0.01}> (shape1)
    w2 = ConstantOfShape <value = float[1] {0.01}> (shape2)
    w3 = ConstantOfShape <value = float[1] {0.01}> (shape3)
    c1 = Conv <pads = [1, 1, 1, 1]> (x, w1)
    s1 = Sigmoid (c1)
    a1 = Mul (c1, s1)
    c2 = Conv <pads = [1, 1, 1, 1]> (a1, w2)
    a2 = Relu (c2)
    both = Concat <axis = 1> (a1, a2)
    c3 = Conv (both, w3)
    y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c3)
}
"""

if __name__ == "__main__":
    onnx.save(onnx.parser.parse_model(GRAPH), sys.argv[1])
