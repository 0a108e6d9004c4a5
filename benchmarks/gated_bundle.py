"""The bundle that `make gate` judges: the demo checkpoint, cut to a fixed depth and quantized.

    python benchmarks/gated_bundle.py OUT

The demo's own search follows the clock, so its result differs from one machine to the next.
"""

import tempfile
from pathlib import Path

import typer

from dmcep.compress.costs import COST_MODELS
from dmcep.compress.passes.channels import with_fewer_channels
from dmcep.compress.passes.fusion_weights import with_constant_weights
from dmcep.compress.passes.levels import without_deepest_level
from dmcep.compress.passes.smcfa import BranchPruner, Cut
from dmcep.data.dataset import open_dataset
from dmcep.data.frames import FrameSet
from dmcep.data.synth.write import write_track_set
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.train.recipe import Schedule
from dmcep.workflows.demo import CHECKPOINT
from dmcep.workflows.exporting import export_bundle


def main(out: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, original = Path(name), load_checkpoint(CHECKPOINT)
        write_track_set(folder / "data", {"train": 48, "val": 24}, seed=5, size=320)
        dataset = open_dataset(folder / "data")
        train = FrameSet(dataset, "train", original.spec.input)
        fitting = train.balanced(32)
        pruner = BranchPruner(with_constant_weights(original, fitting), fitting)
        lean = pruner.apply([Cut(1, ()), Cut(2, ())])
        for _ in range(2):
            lean = without_deepest_level(lean, train, Schedule(batch=8))
        thin = with_fewer_channels(lean, 0.95, COST_MODELS["tensorrt"], train, Schedule(batch=8))
        save_checkpoint(thin, folder / "thin.safetensors")
        export_bundle(folder / "thin.safetensors", out, "int8", dataset)


if __name__ == "__main__":
    typer.run(main)
