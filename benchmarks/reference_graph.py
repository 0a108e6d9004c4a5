"""Writes the graphs that `dmcep gate` times speed against.

    python benchmarks/reference_graph.py src/dmcep/gate

Stored baselines depend on these graphs, so a different one needs a new name.
"""

import sys
from pathlib import Path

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


def thin_int8() -> str:
    """Many small layers on large maps, which wait on memory as a pruned detector's do."""
    lines = [
        "s = Constant <value = float {0.05}> ()",
        "z = Constant <value = uint8 {0}> ()",
        "zw = Constant <value = int8 {0}> ()",
    ]

    def conv(source: str, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> str:
        n, pads = len(lines), [kernel // 2] * 4
        weights = f"w{n}" if source == "x" else f"wd{n}"  # The first layer stays in float.
        lines.extend(
            [
                f"shape{n} = Constant <value_ints = {[outputs, inputs, kernel, kernel]}> ()",
                f"w{n} = ConstantOfShape <value = float[1] {{0.05}}> (shape{n})",
                f"wq{n} = QuantizeLinear (w{n}, s, zw)",
                f"wd{n} = DequantizeLinear (wq{n}, s, zw)",
                f"c{n} = Conv <pads = {pads}, strides = {[stride] * 2}> ({source}, {weights})",
                f"r{n} = Relu (c{n})",
                f"q{n} = QuantizeLinear (r{n}, s, z)",
                f"y{n} = DequantizeLinear (q{n}, s, z)",
            ]
        )
        return f"y{n}"

    x, channels = conv("x", 2, 8, 3), 8
    for width in 16, 24, 32, 32, 32:
        x = conv(x, channels, width, 3, 2)
        parts = [conv(x, width, width), conv(conv(x, width, width), width, width, 3)]
        parts.append(conv(parts[-1], width, width, 3))
        lines.append(f"all{x} = Concat <axis = 1> ({', '.join(parts)})")
        x, channels = conv(f"all{x}", 3 * width, width), width
    body = "\n".join([*lines, f"y = Identity ({x})"])
    head = '<ir_version: 9, opset_import: ["" : 19]>'
    return f"{head} reference (float[1, 2, 320, 320] x) => (float[1, 32, 10, 10] y) {{{body}}}"


if __name__ == "__main__":
    for name, text in ("reference", GRAPH), ("reference-int8", thin_int8()):
        onnx.save(onnx.parser.parse_model(text), Path(sys.argv[1]) / f"{name}.onnx")
