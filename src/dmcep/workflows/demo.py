"""The whole chain on rendered frames, in a few minutes."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Literal

from dmcep.compress.budget import Budget
from dmcep.compress.recipe import CompressRecipe
from dmcep.compress.result import CompressResult
from dmcep.compress.run import compress
from dmcep.core.files import staged_folder
from dmcep.core.log import log
from dmcep.data.dataset import open_dataset
from dmcep.data.synth.write import write_bscan_set, write_track_set
from dmcep.model.checkpoint import PACKAGED
from dmcep.workflows.detection import detect_files, write_pictures
from dmcep.workflows.detector import Detector

CHECKPOINT = PACKAGED
BSCAN_CHECKPOINT = CHECKPOINT.with_name("demo-bscan.safetensors")
FRAMES = {"train": 320, "val": 120, "test": 160}
"""More are held out than in 8:1:1, or chance alone would move mAP by about the budget."""
_SEED = 2027
MINUTES = 4.3
_PICTURES = 8


def run_demo(out: Path, task: Literal["track", "bscan"] = "track") -> CompressResult:
    """Render `out/data`, compress the packaged checkpoint, and draw into `out/detections`."""
    start = time.monotonic()
    log.info("Rendering %d synthetic frames into %s", sum(FRAMES.values()), out / "data")
    if task == "bscan":
        write_bscan_set(out / "data", FRAMES, _SEED)
    else:
        write_track_set(out / "data", FRAMES, _SEED, 640)
    dataset = open_dataset(out / "data")
    recipe = CompressRecipe(
        minutes=max(MINUTES - (time.monotonic() - start) / 60, 0),
        target="cpu",  # Building an engine for each step would take longer than the demo.
        rounds=1,
        frontier=1,
        long_round=False,
        budget=Budget(int8=1),  # QAT only if the budget needs it.
        free_channels=False,
        cut=0,  # So short a fine-tuning can absorb ReLU or fewer channels, but not both.
        recoverable=0,
        relu=0.55,
        degraded_frames=30,
    )
    short = replace(recipe.recovery, epochs=12, steps_per_epoch=13, learning_rate=3e-4, finish=0)
    recipe = replace(recipe, recovery=short)
    result = compress(BSCAN_CHECKPOINT if task == "bscan" else CHECKPOINT, dataset, out, recipe)

    detector = Detector(out / "bundle", result.result.backend)
    samples = dataset.samples("test")[:_PICTURES]
    with staged_folder(out / "detections") as folder:
        write_pictures(folder, samples, list(detect_files(detector, samples)), detector.names)
    return result
