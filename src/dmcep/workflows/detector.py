"""Opens any model: a bundle or a checkpoint."""

import os
from pathlib import Path

from dmcep.core.errors import DmcepError, require_workstation
from dmcep.runtime.backends.base import Options
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import default_backend, listing, open_backend
from dmcep.runtime.pipeline import DEFAULT_THRESHOLD, Pipeline
from dmcep.tasks import task_of
from dmcep.vision.instrument import Instrument, load_instrument
from dmcep.vision.spec import Sensor


class Detector(Pipeline):
    """Finds defects: `Detector("runs/demo/bundle")(image, depth)`.

    `confidence` takes the place of the bundle's per-class thresholds. `instrument` is the profile
    of B-scans in other colours than the model was trained on. With `throughput`, a CPU works on
    one frame for each core, which suits `stream` and calls from several threads. `variant` names
    one of the bundle's TensorRT graphs, in place of the one that `dmcep build` chose. `sensor`
    states what the raw values mean, where the camera is not the one that the model was trained on.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        backend: str | None = None,
        threads: int | None = None,
        confidence: float | None = None,
        *,
        instrument: Instrument | str | os.PathLike[str] | None = None,
        throughput: bool = False,
        variant: str | None = None,
        sensor: Sensor | None = None,
    ) -> None:
        path = Path(model)
        if confidence is not None and not 0 < confidence <= 1:
            raise DmcepError(f"The confidence is {confidence}. Give one above 0, up to 1.")
        if threads is not None and threads < 1:
            raise DmcepError(f"The thread count is {threads}. Give 1 or more.")
        if not path.exists():
            raise DmcepError(f"{path} does not exist. Give a bundle or a .safetensors checkpoint.")
        if instrument is not None and not isinstance(instrument, Instrument):
            instrument = load_instrument(Path(instrument))
        if path.is_dir():
            bundle = Bundle(path)
            name, manifest = backend or default_backend(bundle), bundle.manifest
            opened = open_backend(bundle, name, threads, throughput, variant)
            thresholds = confidence or manifest.graphs[str(opened.graph_key)].thresholds
            spec = task_of(manifest.input).with_instrument(instrument).with_sensor(sensor)
            super().__init__(opened, manifest.names, spec, thresholds)
            return
        if variant is not None:
            raise DmcepError(f"{path} is a checkpoint, and only bundles have variants. Give none.")
        require_workstation()
        from dmcep.model.checkpoint import load_checkpoint

        network = load_checkpoint(path)
        opened = listing(backend or "torch", checkpoint=True).load().open(network, Options(threads))
        spec = task_of(network.spec.input).with_instrument(instrument).with_sensor(sensor)
        super().__init__(opened, network.spec.names, spec, confidence or DEFAULT_THRESHOLD)
