"""Stand-ins for TensorRT and CUDA, to drive our own code where there is no GPU.

They keep the rules that a mistake would break: work is queued until its stream is synchronised,
a captured graph runs only when launched, and the engine sees only device memory.
"""

import ctypes
import enum
import importlib.machinery
import json
import sys
from collections import Counter
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import pytest

from dmcep.runtime import cuda, tensorrt_api
from dmcep.runtime.onnxruntime_backend import open_session
from dmcep.runtime.simulation import rounding_properly

Status = enum.Enum(
    "Status", "cudaSuccess cudaErrorNoDevice cudaErrorInsufficientDriver cudaErrorMemoryAllocation"
)


class StandInCuda:
    cudaStreamNonBlocking = 1
    cudaMemcpyKind = SimpleNamespace(cudaMemcpyHostToDevice="up", cudaMemcpyDeviceToHost="down")
    cudaStreamCaptureMode = SimpleNamespace(cudaStreamCaptureModeThreadLocal=1)

    def __init__(self):
        self.gpu_name, self.failures, self.calls = b"Orin", {}, Counter()
        self.memory, self.queues = {}, []

    def __getattr__(self, function):
        work = object.__getattribute__(self, f"_{function.removeprefix('cuda')}")

        def call(*arguments):
            self.calls[function] += 1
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
        return SimpleNamespace(name=self.gpu_name + b"\0\0", major=8, minor=7)

    def _StreamCreateWithFlags(self, _):
        self.queues.append([])
        return len(self.queues) - 1

    def _MemcpyAsync(self, target, source, size, direction, stream):
        ends = self.memory[source][0], self.memory[target][0]
        assert ends == {"up": ("pinned", "device"), "down": ("device", "pinned")}[direction]
        self.queues[stream].append(lambda: ctypes.memmove(target, source, size))

    def _StreamSynchronize(self, stream):
        while self.queues[stream]:
            self.queues[stream].pop(0)()

    def _StreamBeginCapture(self, stream, _):
        assert not self.queues[stream]

    def _StreamEndCapture(self, stream):
        graph, self.queues[stream] = self.queues[stream], []
        return graph

    def _GraphInstantiate(self, graph, _):
        return graph

    def _GraphLaunch(self, graph, stream):
        self.queues[stream].extend(graph)

    def _StreamDestroy(self, _):
        pass

    _GraphDestroy = _GraphExecDestroy = _StreamDestroy


class StandInEngine:
    """Its plan is the ONNX graph itself, which ONNX Runtime computes."""

    def __init__(self, plan, rig):
        self.rig, self.session = rig, open_session(rounding_properly(plan), integer_kernels=False)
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
            outputs = self.session.run(None, {name: arrays[name] for name in self.inputs})
            arrays["boxes"][:], arrays["scores"][:] = outputs
            for layer in self.rig.layers if context.profiler else []:
                context.profiler.report_layer_time(layer["Name"], layer["ms"])

        def enqueue(stream):
            device.queues[stream].append(compute)
            return True

        context = SimpleNamespace(set_tensor_address=bind, execute_async_v3=enqueue, profiler=None)
        return context


@pytest.fixture
def stand_in(monkeypatch):
    """An Orin with TensorRT 10.3. `miscompile` may change the graph as the builder reads it."""
    rig = SimpleNamespace(cuda=StandInCuda(), builds=[], layers=[], miscompile=None, loadable=True)

    def build(network, config):
        rig.builds.append((network, config))
        if rig.miscompile is None:
            return network.graph
        rig.miscompile(graph := onnx.load_from_string(network.graph))
        return graph.SerializeToString()

    def make_config():
        config = SimpleNamespace(set_memory_pool_limit=lambda *_: None)
        config.create_timing_cache = lambda old: SimpleNamespace(serialize=lambda: old + b"+")
        config.set_timing_cache = lambda cache, _: setattr(config, "timings", cache)
        config.get_timing_cache = lambda: config.timings
        return config

    trt = rig.trt = ModuleType("tensorrt")
    vars(trt).update(
        __version__="10.3.0",
        __spec__=importlib.machinery.ModuleSpec("tensorrt", None),
        Logger=type("Logger", (), {"ERROR": 1, "__init__": lambda *_: None}),
        NetworkDefinitionCreationFlag=SimpleNamespace(STRONGLY_TYPED=1),
        MemoryPoolType=SimpleNamespace(WORKSPACE=0),
        ProfilingVerbosity=SimpleNamespace(DETAILED=2),
        LayerInformationFormat=SimpleNamespace(JSON=1),
        TensorIOMode=SimpleNamespace(INPUT="input"),
        IProgressMonitor=object,
        IProfiler=object,
        nptype=lambda kind: kind,
        Builder=lambda _: SimpleNamespace(
            create_network=lambda flags: SimpleNamespace(flags=flags),
            create_builder_config=make_config,
            build_serialized_network=build,
        ),
        OnnxParser=lambda network, _: SimpleNamespace(
            parse=lambda g: not setattr(network, "graph", g)
        ),
        Runtime=lambda _: SimpleNamespace(
            deserialize_cuda_engine=lambda plan: StandInEngine(plan, rig) if rig.loadable else None
        ),
    )
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    monkeypatch.setattr(cuda, "runtime", lambda: rig.cuda)
    tensorrt_api.logger.cache_clear()
    yield rig
    tensorrt_api.logger.cache_clear()
