"""Runs a graph on ONNX Runtime's CPU kernels."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime

from dmcep.core.errors import DmcepError
from dmcep.core.parallel import core_count
from dmcep.runtime.backends.base import Backend, Options, Outputs
from dmcep.runtime.profile import PROFILED_RUNS, RunLayer
from dmcep.vision.preprocess import Feed

_CONVERSIONS = ("ReorderInput", "ReorderOutput", "Transpose", "QuantizeLinear", "DequantizeLinear")


def open_session(
    graph: bytes,
    threads: int | None = None,
    *,
    integer_kernels: bool = True,
    diagnostics: Path | None = None,
) -> onnxruntime.InferenceSession:
    """A session for `graph`. The folder `diagnostics` receives the fused graph and a profile.

    Without `integer_kernels`, Q/DQ pairs are computed as written, as the TensorRT graph needs.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or core_count()
    options.log_severity_level = 3
    # Between frames the cores are needed for decoding and resizing.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.disable_quant_qdq", "0" if integer_kernels else "1")
    if diagnostics:
        options.optimized_model_filepath = str(diagnostics / "fused.onnx")
        options.enable_profiling, options.profile_file_prefix = True, str(diagnostics / "profile")
    return onnxruntime.InferenceSession(
        graph,
        options,
        providers=["CPUExecutionProvider"],
        # It would quantize the layers that were left in float on purpose.
        disabled_optimizers=["WeightBiasQuantization"],
    )


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"
    integer_kernels = True

    def __init__(self, graph: bytes, options: Options) -> None:
        self.lanes = options.cpu_lanes
        threads = (options.threads or core_count()) // self.lanes
        self._session = open_session(graph, threads, integer_kernels=self.integer_kernels)
        self._inputs = [each.name for each in self._session.get_inputs()]
        self.batch = self._session.get_inputs()[0].shape[0]

    def __call__(self, feed: Feed) -> tuple[np.ndarray, np.ndarray]:
        count = len(feed["image"])
        if count < self.batch:  # The graph's shapes are static.
            feed = {k: np.resize(v, (self.batch, *v.shape[1:])) for k, v in feed.items()}
        boxes, scores = self._session.run(None, {name: feed[name] for name in self._inputs})
        return boxes[:count], scores[:count]

    def outputs(self, feed: Feed) -> Outputs:
        names = [each.name for each in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, feed), strict=True))

    @staticmethod
    def version() -> str:
        return str(onnxruntime.__version__)

    def layers(self, graph: bytes, feed: Feed) -> list[RunLayer]:
        with tempfile.TemporaryDirectory() as folder:
            session = open_session(graph, diagnostics=Path(folder))
            for _ in range(PROFILED_RUNS):
                session.run(None, {name: feed[name] for name in self._inputs})
            events = json.loads(Path(session.end_profiling()).read_bytes())
        times_ms = defaultdict(list)
        for event in events:
            if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
                name = event["name"].removesuffix("_kernel_time")
                times_ms[name, event["args"]["op_name"]].append(event["dur"] / 1000)
        return [
            RunLayer.named(name, median(ms), kind in ("Conv", "FusedConv"), kind in _CONVERSIONS)
            for (name, kind), ms in times_ms.items()
        ]


class Simulated(OnnxRuntimeBackend):
    """The TensorRT graph, computed as written: its accuracy, and not its speed."""

    name, integer_kernels = "tensorrt-simulated", False

    def __init__(self, graph: bytes, options: Options) -> None:
        # 1.23, the last for Python 3.10, truncates FP16 in QuantizeLinear, which ruins a network.
        if tuple(map(int, self.version().split(".")[:2])) < (1, 32) and b"QuantizeLinear" in graph:
            raise DmcepError(
                f"{self.name} needs ONNX Runtime 1.32 for INT8, and this is {self.version()}. "
                "Upgrade it, which needs a newer Python than 3.10, or use another --backend."
            )
        super().__init__(graph, options)
