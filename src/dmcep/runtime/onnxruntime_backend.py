"""Runs a graph on ONNX Runtime's CPU kernels."""

from pathlib import Path

import numpy as np
import onnxruntime

from dmcep.core.parallel import core_count
from dmcep.core.preprocess import Feed
from dmcep.runtime.backend import Backend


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

    def __init__(
        self, graph: bytes, threads: int | None = None, lanes: int = 1, integer_kernels: bool = True
    ) -> None:
        self.lanes, threads = lanes, (threads or core_count()) // lanes
        self._session = open_session(graph, threads, integer_kernels=integer_kernels)
        self._inputs = [each.name for each in self._session.get_inputs()]
        self.batch = self._session.get_inputs()[0].shape[0]

    def __call__(self, feed: Feed) -> tuple[np.ndarray, np.ndarray]:
        count = len(feed["image"])
        if count < self.batch:  # The graph's shapes are static.
            feed = {k: np.resize(v, (self.batch, *v.shape[1:])) for k, v in feed.items()}
        boxes, scores = self._session.run(None, {name: feed[name] for name in self._inputs})
        return boxes[:count], scores[:count]
