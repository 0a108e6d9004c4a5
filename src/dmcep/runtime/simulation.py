"""Makes an older ONNX Runtime compute the TensorRT graph as it is written."""

import onnxruntime

from dmcep.core.errors import require_extra

_KNOWN_TO_ROUND = (1, 32)
"""1.23, the last for Python 3.10, truncates FP16 in QuantizeLinear, which ruins a network."""


def rounding_properly(graph: bytes) -> bytes:
    version = tuple(int(part) for part in onnxruntime.__version__.split(".")[:2])
    if version >= _KNOWN_TO_ROUND or b"QuantizeLinear" not in graph:
        return graph
    require_extra("workstation", "onnx")
    import onnx

    model, nodes = onnx.load_from_string(graph), []
    for node in model.graph.node:
        for index in (0, 1) if node.op_type == "QuantizeLinear" else ():
            source, wide = node.input[index], f"{node.output[0]}/fp32/{index}"
            nodes.append(onnx.helper.make_node("Cast", [source], [wide], to=onnx.TensorProto.FLOAT))
            node.input[index] = wide
        nodes.append(node)
    old = model.graph
    model.graph.CopyFrom(
        onnx.helper.make_graph(nodes, old.name, old.input, old.output, old.initializer)
    )
    return model.SerializeToString()
