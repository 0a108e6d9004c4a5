"""Finds ONNX tensors whose data lies in another file. The base install has no onnx package.

Given a graph as bytes, OpenVINO reads such a file from the working folder, and TensorRT from any
absolute path. Neither has an option against that. Protobuf's own parser would take longer to import
than this takes to run, and would copy the weights.
"""

_VARINT, _LENGTH_DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_FIELDS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {13: "external_data"},
}
"""By their numbers in onnx.proto, the fields through which inference can reach a tensor."""


def has_external_data(content: bytes | memoryview, message: str = "model") -> bool:
    """Raises a ValueError if `content` is no protobuf message."""
    view, end = memoryview(content), 0
    while end < len(view):
        tag, start = _varint(view, end)
        number, wire_type = divmod(tag, 8)
        if tag >> 32 or wire_type not in (_VARINT, _LENGTH_DELIMITED, *_FIXED_BYTES):
            raise ValueError("a field is malformed")
        if wire_type == _LENGTH_DELIMITED:
            length, start = _varint(view, start)
            inner, end = _FIELDS[message].get(number), start + length
            if inner == "external_data" or (inner and has_external_data(view[start:end], inner)):
                return True
        else:
            end = (
                _varint(view, start)[1] if wire_type == _VARINT else start + _FIXED_BYTES[wire_type]
            )
    return False


def _varint(view: memoryview, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for index, byte in enumerate(view[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("a number is cut off")
