"""Stand-ins for TensorRT and CUDA, to drive our own code where there is no GPU.

They keep the rules that a mistake would break: work is queued until its stream is synchronised,
a captured graph runs only when launched, and the engine sees only device memory.
"""

import ctypes
import enum
import importlib.machinery
import json
import sys
import time
from collections import Counter
from functools import lru_cache, partial
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import pytest

from dmcep.jetson import board
from dmcep.runtime.backends.onnxruntime import open_session
from dmcep.runtime.backends.tensorrt import api

Status = enum.Enum(
    "Status",
    "cudaSuccess cudaErrorNoDevice cudaErrorInsufficientDriver cudaErrorMemoryAllocation "
    "cudaErrorStreamCaptureInvalidated",
)


class StandInCuda:
    cudaStreamNonBlocking = 1
    cudaMemcpyKind = SimpleNamespace(cudaMemcpyHostToDevice="up", cudaMemcpyDeviceToHost="down")
    cudaStreamCaptureMode = SimpleNamespace(cudaStreamCaptureModeThreadLocal=1)

    def __init__(self):
        self.gpu_name, self.failures, self.calls = b"Orin", {}, Counter()
        self.memory, self.queues, self.multiprocessors = {}, [], 16
        self.capturing, self.last_error = set(), None

    def __getattr__(self, function):
        work = object.__getattribute__(self, f"_{function.removeprefix('cuda')}")

        def call(*arguments):
            self.calls[function] += 1
            self.last_error = self.failures.get(function, self.last_error)
            return Status[self.failures.get(function, "cudaSuccess")], work(*arguments)

        return call

    def _allocate(self, size, kind):
        block = ctypes.create_string_buffer(size)
        self.memory[ctypes.addressof(block)] = kind, block
        return ctypes.addressof(block)

    def _Malloc(self, size):
        return self._allocate(size, "device")

    def _MallocHost(self, size):
        return self._allocate(size, "pinned")

    def _Free(self, address):
        del self.memory[address]

    _FreeHost = _Free

    def _GetDevice(self):
        return 0

    def _GetDeviceProperties(self, _):
        return SimpleNamespace(
            name=self.gpu_name + b"\0\0", major=8, minor=7, multiProcessorCount=self.multiprocessors
        )

    def _DriverGetVersion(self):
        return 12060

    def _GetLastError(self):
        self.last_error = None

    def _StreamCreateWithFlags(self, _):
        self.queues.append([])
        return len(self.queues) - 1

    def _MemcpyAsync(self, target, source, size, direction, stream):
        ends = self.memory[source][0], self.memory[target][0]
        assert ends == {"up": ("pinned", "device"), "down": ("device", "pinned")}[direction]
        self.queues[stream].append(lambda: ctypes.memmove(target, source, size))

    def _StreamSynchronize(self, stream):
        assert stream not in self.capturing
        while self.queues[stream]:
            self.queues[stream].pop(0)()

    def _StreamBeginCapture(self, stream, _):
        assert not self.queues[stream]
        self.capturing.add(stream)

    def _StreamEndCapture(self, stream):
        self.capturing.remove(stream)
        graph, self.queues[stream] = self.queues[stream], []
        return graph

    def _GraphInstantiate(self, graph, _):
        return graph

    def _GraphLaunch(self, graph, stream):
        self.queues[stream].extend(graph)

    def _StreamDestroy(self, _):
        pass

    _GraphDestroy = _GraphExecDestroy = _StreamDestroy


@lru_cache(8)
def session_of(plan):
    """Opening and running these graphs is slow, and most tests repeat the same few frames."""
    return open_session(plan, 1, integer_kernels=False), {}


class StandInEngine:
    """Its plan is the ONNX graph itself, which ONNX Runtime computes."""

    def __init__(self, plan, rig):
        self.rig, (self.session, self.known) = rig, session_of(plan)
        self.seconds = rig.seconds.get(plan, 100)
        self.inputs = [each.name for each in self.session.get_inputs()]
        self.tensors = {x.name: x for x in self.session.get_inputs() + self.session.get_outputs()}
        self.num_io_tensors = len(self.tensors)

    def get_tensor_name(self, index):
        return list(self.tensors)[index]

    def get_tensor_shape(self, name):
        return self.tensors[name].shape

    def get_tensor_dtype(self, name):
        return {"tensor(uint8)": np.uint8, "tensor(float)": np.float32}[self.tensors[name].type]

    def get_tensor_mode(self, name):
        return "input" if name in self.inputs else "output"

    def create_engine_inspector(self):
        return SimpleNamespace(
            get_engine_information=lambda _: json.dumps({"Layers": self.rig.layers})
        )

    def create_execution_context(self):
        arrays, device = {}, self.rig.cuda

        def bind(name, address):
            kind, block = device.memory[address]
            assert kind == "device"
            arrays[name] = np.frombuffer(block, self.get_tensor_dtype(name)).reshape(
                self.get_tensor_shape(name)
            )

        def compute():
            feed = {name: arrays[name] for name in self.inputs}
            if (key := hash(b"".join(x.tobytes() for x in feed.values()))) not in self.known:
                self.known[key] = self.session.run(None, feed)
            for output, values in zip(self.session.get_outputs(), self.known[key], strict=True):
                arrays[output.name][:] = values
            self.rig.clock_s += self.seconds
            for layer in self.rig.layers if context.profiler else []:
                context.profiler.report_layer_time(layer["Name"], layer["ms"])

        def enqueue(stream):
            if device.last_error or (stream in device.capturing and not self.rig.capturable):
                return False
            device.queues[stream].append(compute)
            return True

        context = SimpleNamespace(set_tensor_address=bind, execute_async_v3=enqueue, profiler=None)
        return context


def stand_in_orin():
    """An Orin with TensorRT 10.3.

    `miscompile` may change a graph as the builder reads it, and the builder refuses the graphs in
    `refused`. A run of a graph adds its `seconds` to `clock_s`.
    """
    rig = SimpleNamespace(cuda=StandInCuda(), builds=[], layers=[], miscompile=None, loadable=True)
    vars(rig).update(refused=[], seconds={}, clock_s=0, capturable=True, load_warning=None)

    def load(logger, plan):
        logger.log(3, "Loaded engine size: 1 MiB")
        if rig.load_warning:
            logger.log(2, rig.load_warning)
        return StandInEngine(plan, rig) if rig.loadable else None

    def build(network, config):
        rig.builds.append((network, config))
        if network.graph in rig.refused:
            network.logger.log(1, "Could not find any implementation for node")
            return None
        if rig.miscompile is None:
            return network.graph
        rig.miscompile(graph := onnx.load_from_string(network.graph))
        return graph.SerializeToString()

    def make_config():
        config = SimpleNamespace(set_memory_pool_limit=lambda *_: None)

        def set_timing_cache(cache, ignore_mismatch):
            fits = ignore_mismatch or not cache.serialize().startswith(b"another device")
            config.timings = cache if fits else None
            return fits

        config.create_timing_cache = lambda old: SimpleNamespace(serialize=lambda: old + b"+")
        config.set_timing_cache = set_timing_cache
        return config

    trt = rig.trt = ModuleType("tensorrt")
    vars(trt).update(
        __version__="10.3.0",
        __spec__=importlib.machinery.ModuleSpec("tensorrt", None),
        ILogger=type("ILogger", (), {"ERROR": 1, "WARNING": 2}),
        NetworkDefinitionCreationFlag=SimpleNamespace(STRONGLY_TYPED=1),
        MemoryPoolType=SimpleNamespace(WORKSPACE=0),
        ProfilingVerbosity=SimpleNamespace(DETAILED=2),
        LayerInformationFormat=SimpleNamespace(JSON=1),
        TensorIOMode=SimpleNamespace(INPUT="input"),
        IProgressMonitor=object,
        IProfiler=object,
        nptype=lambda kind: kind,
        Builder=lambda logger: SimpleNamespace(
            create_network=lambda flags: SimpleNamespace(flags=flags, logger=logger),
            create_builder_config=make_config,
            build_serialized_network=build,
        ),
        OnnxParser=lambda network, _: SimpleNamespace(
            parse=lambda g: not setattr(network, "graph", g)
        ),
        Runtime=lambda logger: SimpleNamespace(deserialize_cuda_engine=partial(load, logger)),
    )
    rig.modules = {"tensorrt": trt, "cuda.bindings.runtime": rig.cuda}
    return rig


@pytest.fixture
def stand_in(monkeypatch):
    rig, clock = stand_in_orin(), time.perf_counter
    for name, module in rig.modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + rig.clock_s)
    api.logger.cache_clear()
    yield rig
    api.logger.cache_clear()


@pytest.fixture
def jetson(monkeypatch):
    """Makes this machine a Jetson."""
    files = {"model": "NVIDIA Jetson Orin Nano", "nv_tegra_release": "# R36 REVISION: 4.3"}
    monkeypatch.setattr(board, "read_text", lambda path: files.get(path.name, ""))


@pytest.fixture
def aborting_runtimes(tmp_path):
    """A folder in which ONNX Runtime and OpenVINO end the process that imports them."""
    (folder := tmp_path / "aborting").mkdir()
    for name in "onnxruntime", "openvino":
        (folder / f"{name}.py").write_text(
            "import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.abort()"
        )
    return folder


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("DMCEP_CACHE", str(tmp_path_factory.mktemp("cache")))
