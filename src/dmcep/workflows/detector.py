"""Opens any model: a bundle or a checkpoint."""

import os
from pathlib import Path

from dmcep.core.errors import DmcepError, require_workstation
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import GRAPH_OF, default_backend, open_backend
from dmcep.runtime.pipeline import DEFAULT_THRESHOLD, Pipeline


class Detector(Pipeline):
    """Finds defects: `Detector("runs/demo/bundle")(image, depth)`.

    `confidence` takes the place of the bundle's per-class thresholds.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        backend: str | None = None,
        threads: int | None = None,
        confidence: float | None = None,
    ) -> None:
        path = Path(model)
        if confidence is not None and not 0 < confidence <= 1:
            raise DmcepError(f"The confidence is {confidence}. Give one above 0, up to 1.")
        if threads is not None and threads < 1:
            raise DmcepError(f"The thread count is {threads}. Give 1 or more.")
        if not path.exists():
            raise DmcepError(f"{path} does not exist. Give a bundle or a .safetensors checkpoint.")
        if path.is_dir():
            bundle = Bundle(path)
            name, manifest = backend or default_backend(bundle), bundle.manifest
            opened = open_backend(bundle, name, threads)
            thresholds = confidence or manifest.graphs[GRAPH_OF[name]].thresholds
            super().__init__(opened, manifest.names, manifest.input, thresholds)
            return
        require_workstation()
        from dmcep.model.checkpoint import load_checkpoint
        from dmcep.model.loading import open_torch_backend

        network = load_checkpoint(path)
        opened = open_torch_backend(network, backend or "torch", threads)
        spec = network.spec
        super().__init__(opened, spec.names, spec.input, confidence or DEFAULT_THRESHOLD)
