import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from dmcep.runtime.external_data import has_external_data


def graph(nodes=(), **tensors):
    return helper.make_graph(nodes, "location", [], [], **tensors)


def node(**attributes):
    return helper.make_node("Constant", [], ["location"], alpha=0.5, axis=-1, **attributes)


def sparse(tensor):
    return helper.make_sparse_tensor(tensor, numpy_helper.from_array(np.arange(100)), [100])


def with_function(nodes=(), **options):
    function = helper.make_function("own", "f", [], [], nodes, [], **options)
    return helper.make_model(graph(), functions=[function])


PLACES = {
    "initializer": lambda x: graph(initializer=[x]),
    "sparse initializer": lambda x: graph(sparse_initializer=[sparse(x)]),
    "constant": lambda x: graph([node(value=x)]),
    "list": lambda x: graph([node(values=[x])]),
    "sparse constant": lambda x: graph([node(value=sparse(x))]),
    "sparse list": lambda x: graph([node(values=[sparse(x)])]),
    "branch": lambda x: graph([node(body=graph(initializer=[x]))]),
    "branches": lambda x: graph([node(bodies=[graph([node(value=x)])])]),
    "function": lambda x: with_function([node(value=x)]),
    "default": lambda x: with_function(attribute_protos=[helper.make_attribute("a", x)]),
}


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("place", PLACES)
def test_external_data_is_found_wherever_a_tensor_can_be(place, external):
    tensor = numpy_helper.from_array(np.ones(100, np.float32), "location")
    if external:
        onnx.external_data_helper.set_external_data(tensor, "weights.bin")
    made = PLACES[place](tensor)
    model = helper.make_model(made) if isinstance(made, onnx.GraphProto) else made
    assert has_external_data(model.SerializeToString()) == external


@pytest.mark.parametrize("content", [b"\x3b\x3c", b"\x3a\xff", b"\xba\x80\x80\x80\x10\x00"])
def test_what_a_runtime_might_parse_otherwise_is_an_error(content):
    """A group, a length that is cut off, and a tag that is the graph's only in its low 32 bits."""
    with pytest.raises(ValueError, match=r"malformed|cut off"):
        has_external_data(content)
