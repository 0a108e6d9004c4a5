"""Work that many tests repeat on the very same input is done once in each process.

That is tracing a network, opening a graph, and a runtime's outputs for a graph and its inputs. All
of our own code around the runtimes still runs, and so does every call that is timed. A test of the
opening, or of threads, takes `fresh_runtimes`.
"""

import copy
import hashlib
from functools import lru_cache

import numpy as np
import pytest

from dmcep.compress import measure
from dmcep.export.trace import trace
from dmcep.model.network import Dmcep
from dmcep.perf import timing
from dmcep.runtime.backends import onnxruntime, openvino
from dmcep.workflows import exporting

_KEPT = 16
_LARGEST_OUTPUT_BYTES = 10**5
_traced, _outputs, _timed_jobs = {}, {}, []
_repeat = timing._repeat
_ORIGINALS = {
    (onnxruntime, "open_session"): onnxruntime.open_session,
    (openvino, "_compiled"): openvino._compiled,
    (openvino, "_cached"): openvino._cached,
}


def _digest(content):
    return hashlib.sha1(content).digest()


def _remembered(key, inputs, compute):
    if _timed_jobs:
        return compute()
    key = key, *((x.shape, x.dtype, _digest(np.ascontiguousarray(x))) for x in inputs)
    if key in _outputs:
        return copy.deepcopy(_outputs[key])
    outputs = compute()
    if sum(each.nbytes for each in outputs) <= _LARGEST_OUTPUT_BYTES:
        _outputs[key] = copy.deepcopy(outputs)
    return outputs


class _Proxy:
    """`key` stands for the graph and the runtime's settings."""

    def __init__(self, real, key):
        self._real, self._key = real, key

    def __getattr__(self, name):
        return getattr(self._real, name)


class _Session(_Proxy):
    def run(self, names, feed):
        key = self._key, str(names), *feed
        return _remembered(key, feed.values(), lambda: self._real.run(names, feed))


class _CompiledModel(_Proxy):
    def create_infer_request(self):
        return _Request(self._real.create_infer_request(), self._key)


class _Request(_Proxy):
    def infer(self, inputs, **options):
        return _remembered(
            self._key, inputs, lambda: self._real.infer(inputs, **options).to_tuple()
        )


@lru_cache(_KEPT)
def _open_session(graph, *arguments, **options):
    session = _ORIGINALS[onnxruntime, "open_session"](graph, *arguments, **options)
    key = _digest(graph), str(arguments), str(options)
    return session if options.get("diagnostics") else _Session(session, key)


@lru_cache(_KEPT)
def _compile(graph, **settings):
    model = _ORIGINALS[openvino, "_compiled"](openvino.import_openvino().Core(), graph, settings)
    key = _digest(graph), str(settings)
    return model if settings["PERF_COUNT"] else _CompiledModel(model, key)


def _repeat_for_real(job, seconds):
    _timed_jobs.append(job)
    try:
        return _repeat(job, seconds)
    finally:
        _timed_jobs.pop()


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
    timing._repeat = _repeat_for_real
    onnxruntime.open_session = _open_session
    openvino._compiled = openvino._cached = lambda _, graph, settings: _compile(graph, **settings)


@pytest.fixture
def fresh_runtimes(monkeypatch):
    for (module, name), original in _ORIGINALS.items():
        monkeypatch.setattr(module, name, original)
