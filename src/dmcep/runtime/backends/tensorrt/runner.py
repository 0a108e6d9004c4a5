"""Runs a TensorRT engine, without torch."""

import ctypes
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dmcep.core.errors import DmcepError
from dmcep.core.log import log
from dmcep.core.machine import cpu_description
from dmcep.runtime.backends.base import Lanes, Options, Outputs
from dmcep.runtime.backends.tensorrt import cuda
from dmcep.runtime.backends.tensorrt.api import logger, tensorrt
from dmcep.runtime.backends.tensorrt.build import BuildSettings
from dmcep.runtime.backends.tensorrt.cache import cached_plan
from dmcep.runtime.backends.tensorrt.pinned import PinnedPool
from dmcep.runtime.backends.tensorrt.profile import engine_layers
from dmcep.runtime.backends.tensorrt.variants import open_chosen
from dmcep.runtime.camera import FRAME_IMAGE
from dmcep.runtime.profile import RunLayer
from dmcep.vision.preprocess import Feed

_Ports = dict[str, tuple[tuple[int, ...], np.dtype]]


class TensorRtBackend(Lanes):
    name = "tensorrt"
    choose = staticmethod(open_chosen)

    def __init__(self, graph: bytes, options: Options) -> None:
        self.plan = plan = cached_plan(graph, options.settings or BuildSettings())
        self._runtime = tensorrt().Runtime(logger())
        self.engine = self._runtime.deserialize_cuda_engine(plan.read_bytes())
        if self.engine is None:
            raise DmcepError(
                f"TensorRT cannot load {plan}: it was built for another GPU or version, or memory "
                "is short. Delete that file, and run `dmcep build` on this machine."
            )
        self.batch = self.engine.get_tensor_shape("boxes")[0]
        inputs, self._outputs = _ports(self.engine)
        sizes = (math.prod(shape) * dtype.itemsize for shape, dtype in inputs.values())
        self._pool = PinnedPool(sizes) if FRAME_IMAGE in self._outputs else None
        super().__init__(lambda: Lane(self.engine, self._pool).run)

    def outputs(self, feed: Feed) -> Outputs:
        return dict(zip(self._outputs, self(feed), strict=True))

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        return self._pool.empty(shape, dtype) if self._pool else np.empty(shape, dtype)

    @staticmethod
    def version() -> str:
        cuda.current_gpu()
        return f"{tensorrt().__name__} {tensorrt().__version__}"

    @staticmethod
    def device() -> str:
        return f"{cuda.current_gpu().name} with {cpu_description()}"

    def layers(self, graph: bytes, feed: Feed) -> list[RunLayer]:
        (lane := Lane(self.engine)).run(feed)
        return engine_layers(self.engine, lane)


class Lane:
    """A context with its own stream, buffers and CUDA graph, all made once."""

    def __init__(self, engine: Any, pool: PinnedPool | None = None) -> None:
        """Inputs in `pool` are uploaded from where they lie, which a CUDA graph cannot do."""
        self._pool = pool
        self.context = engine.create_execution_context()
        if self.context is None:
            raise DmcepError(
                "TensorRT cannot start this engine: the GPU is short of memory or is not one that "
                "this TensorRT supports. Stop other GPU programs, and run `dmcep doctor`."
            )
        self._owned: list[tuple[Callable[[object], object], object]] = []
        weakref.finalize(self, _release, self._owned).atexit = False
        flags = cuda.runtime().cudaStreamNonBlocking
        self._stream = self._own("cudaStreamDestroy", "cudaStreamCreateWithFlags", flags)
        self._host: dict[str, np.ndarray] = {}
        self._device: dict[str, int] = {}
        self._inputs, self._outputs = _ports(engine)
        for name, port in (self._inputs | self._outputs).items():
            self._allocate(name, *port)
        for name in self._inputs if pool else ():
            self._upload(name, self._host[name])
        self.run_uncaptured()  # TensorRT sets itself up on the first run, which cannot be captured.
        try:
            self._graph = self._capture()
        except DmcepError as error:
            log.warning("Running without a CUDA graph, which is slower. Capture failed: %s", error)
            cuda.runtime().cudaGetLastError()  # Or TensorRT's next call would report that error.
            self._graph = None

    def run(self, feed: Feed) -> tuple[Any, ...]:
        """Boxes, scores and any further outputs."""
        count = len(feed["image"])
        for name in self._inputs:
            array, staged = feed[name], self._host[name]
            if not (self._pool and self._pool.holds(array) and array.nbytes == staged.nbytes):
                staged[:count], array = array, staged
            if self._pool:
                self._upload(name, array)
        if self._graph is None:
            self._enqueue()
        else:
            cuda.call("cudaGraphLaunch", self._graph, self._stream)
        cuda.call("cudaStreamSynchronize", self._stream)
        return tuple(self._host[name][:count].copy() for name in self._outputs)

    def run_uncaptured(self) -> None:
        """Run the last input again, outside the CUDA graph, where a profiler can see the layers."""
        self._enqueue()
        cuda.call("cudaStreamSynchronize", self._stream)

    def _allocate(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        size = int(np.prod(shape)) * dtype.itemsize
        pinned = (ctypes.c_byte * size).from_address(
            self._own("cudaFreeHost", "cudaMallocHost", size)
        )
        self._host[name] = np.ctypeslib.as_array(pinned).view(dtype).reshape(shape)
        self._host[name].fill(0)
        self._device[name] = self._own("cudaFree", "cudaMalloc", size)
        self.context.set_tensor_address(name, self._device[name])

    def _capture(self) -> Any:
        mode = cuda.runtime().cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        cuda.call("cudaStreamBeginCapture", self._stream, mode)
        try:
            self._enqueue()
        finally:  # A stream that is left capturing runs nothing.
            graph = self._own("cudaGraphDestroy", "cudaStreamEndCapture", self._stream)
        return self._own("cudaGraphExecDestroy", "cudaGraphInstantiate", graph, 0)

    def _upload(self, name: str, pinned: np.ndarray) -> None:
        kind = cuda.runtime().cudaMemcpyKind.cudaMemcpyHostToDevice
        self._copy(self._device[name], pinned.ctypes.data, pinned.nbytes, kind)

    def _enqueue(self) -> None:
        kinds = cuda.runtime().cudaMemcpyKind
        for name in () if self._pool else self._inputs:
            self._upload(name, self._host[name])
        if not self.context.execute_async_v3(int(self._stream)):
            raise DmcepError("TensorRT failed to run the engine. Run `dmcep doctor`.")
        for name in self._outputs:
            host, device = self._host[name], self._device[name]
            self._copy(host.ctypes.data, device, host.nbytes, kinds.cudaMemcpyDeviceToHost)

    def _copy(self, target: int, source: int, size: int, kind: object) -> None:
        cuda.call("cudaMemcpyAsync", target, source, size, kind, self._stream)

    def _own(self, release: str, acquire: str, *arguments: object) -> Any:
        handle = cuda.call(acquire, *arguments)
        self._owned.append((getattr(cuda.runtime(), release), handle))
        return handle


def _ports(engine: Any) -> tuple[_Ports, _Ports]:
    """Its inputs and its outputs, of which boxes and scores come first."""
    trt, inputs, outputs = tensorrt(), _Ports(), _Ports()
    names = map(engine.get_tensor_name, range(engine.num_io_tensors))
    for name in dict.fromkeys(["boxes", "scores", *names]):
        dtype = np.dtype(trt.nptype(engine.get_tensor_dtype(name)))
        is_input = engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
        (inputs if is_input else outputs)[name] = tuple(engine.get_tensor_shape(name)), dtype
    return inputs, outputs


def _release(owned: list[tuple[Callable[[object], object], object]]) -> None:
    for function, handle in reversed(owned):
        function(handle)
