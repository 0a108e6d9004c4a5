"""Work that many tests repeat on the very same input is done once in each process.

Tracing and opening a graph take longer than most tests spend running it. Only results that depend
on nothing but their key are kept. A test of the opening, or of threads, takes `fresh_runtimes`.
"""

import copy
import hashlib
from functools import lru_cache

import pytest

from dmcep.compress import measure
from dmcep.export.trace import trace
from dmcep.model.network import Dmcep
from dmcep.runtime.backends import onnxruntime, openvino
from dmcep.workflows import exporting

_KEPT = 16
_traced = {}
_ORIGINALS = {
    (onnxruntime, "open_session"): onnxruntime.open_session,
    (openvino, "_compiled"): openvino._compiled,
    (openvino, "_cached"): openvino._cached,
}


class SimulatedSession:
    """Remembers its outputs. It is several times as slow as the others, and nothing times it."""

    def __init__(self, session):
        self._session, self._known = session, {}

    def __getattr__(self, name):
        return getattr(self._session, name)

    def run(self, outputs, feed):
        inputs = (
            (k, v.shape, v.dtype, hashlib.sha1(v.tobytes()).digest()) for k, v in feed.items()
        )
        if (key := (str(outputs), *inputs)) not in self._known:
            self._known[key] = self._session.run(outputs, feed)
        return copy.deepcopy(self._known[key])


@lru_cache(_KEPT)
def _open_session(*arguments, **options):
    session = _ORIGINALS[onnxruntime, "open_session"](*arguments, **options)
    return session if options.get("integer_kernels", True) else SimulatedSession(session)


@lru_cache(_KEPT)
def _compile(graph, **settings):
    return _ORIGINALS[openvino, "_compiled"](openvino.import_openvino().Core(), graph, settings)


def _trace(model, batch=1):
    if not isinstance(model, Dmcep):
        return trace(model, batch)
    weights = hashlib.sha1()
    for tensor in model.state_dict().values():
        weights.update(tensor.cpu().numpy().tobytes())
    if (key := (repr(model), repr(model.spec), weights.digest(), batch)) not in _traced:
        _traced[key] = trace(model, batch)
    return copy.deepcopy(_traced[key])


@pytest.fixture(scope="session", autouse=True)
def _reused_work():
    measure.trace = exporting.trace = _trace
    onnxruntime.open_session = _open_session
    openvino._compiled = openvino._cached = lambda _, graph, settings: _compile(graph, **settings)


@pytest.fixture
def fresh_runtimes(monkeypatch):
    for (module, name), original in _ORIGINALS.items():
        monkeypatch.setattr(module, name, original)
