"""Finds ONNX tensors whose data lies in another file. The base install has no onnx package.

Given a graph as bytes, OpenVINO reads such a file from the working folder, and TensorRT from any
absolute path. Neither has an option against that.
"""

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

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


def has_external_data(content: bytes, message: str = "model") -> bool:
    """Raises a ValueError if `content` is no ONNX message."""
    try:
        for field in UnknownFieldSet(Empty.FromString(content)):
            inner = _FIELDS[message].get(field.field_number)
            if inner == "external_data" or (inner and has_external_data(field.data, inner)):
                return True
    except (DecodeError, TypeError) as error:  # The second: a number or a group for a message.
        raise ValueError("it is malformed or cut off") from error
    return False
