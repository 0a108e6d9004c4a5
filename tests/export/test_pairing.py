import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from dmcep.export.pairing import with_paired_pixels
from dmcep.runtime.backends.onnxruntime import open_session


def two_layers(width, channels, stride, bias, rng):
    shapes = {"w1": (channels, 2, 3, 3), "b1": (channels,), "w2": (5, channels, 3, 3)}
    weights = [
        numpy_helper.from_array(rng.normal(size=v).astype("f"), k) for k, v in shapes.items()
    ]
    same = {"kernel_shape": [3, 3], "pads": [1] * 4}
    nodes = [
        helper.make_node("Conv", ["x", "w1", "b1"][: 2 + bias], ["sum"], "first", **same),
        helper.make_node("Relu", ["sum"], ["relu"]),
        helper.make_node("Conv", ["relu", "w2"], ["y"], "second", strides=[stride] * 2, **same),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 2, 7, width])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * 4)
    graph = helper.make_graph(nodes, "two", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)


@pytest.mark.parametrize(
    ("width", "channels", "stride", "bias", "paired"),
    [
        (10, 8, 2, True, True),
        (2, 3, 2, False, True),
        (9, 8, 2, True, False),
        (10, 16, 2, True, False),
        (10, 8, 1, True, False),
    ],
)
def test_pairing_never_changes_the_result(width, channels, stride, bias, paired):
    rng = np.random.default_rng(0)
    before = two_layers(width, channels, stride, bias, rng)
    onnx.checker.check_model(after := with_paired_pixels(before), full_check=True)
    feed = {"x": rng.normal(size=(1, 2, 7, width)).astype("f")}
    expected, found = (
        open_session(x.SerializeToString()).run(None, feed)[0] for x in (before, after)
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)
    first = next(x for x in after.graph.initializer if x.name == after.graph.node[0].input[1])
    assert first.dims[0] == channels * (1 + paired)
