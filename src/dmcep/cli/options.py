"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from dmcep.cli.output import check_target


def result_file(suffix: str, help: str, *flags: str) -> Any:
    """An option for an output file. It refuses, before the work, to replace anything else."""

    def checked(path: Path | None) -> Path | None:
        check_target(path, suffix)
        return path

    return Option(*flags, help=help, callback=checked)


Model = Annotated[Path, Argument(help="A bundle folder or a .safetensors checkpoint.")]
Checkpoint = Annotated[Path, Argument(help="A .safetensors checkpoint.")]
BundlePath = Annotated[Path, Argument(help="A bundle folder.")]
Data = Annotated[Path, Option(help="A data.yaml, or its folder.")]
Out = Annotated[Path, Option(help="The folder to write.")]
Split = Annotated[str, Option(help="train, val or test.")]
RecipeFile = Annotated[
    Path | None,
    Option(help="A YAML file with the settings that differ, or the name of a packaged recipe."),
]
Resume = Annotated[bool, Option("--resume", help="Continue the run in --out.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. [default: a GPU if there is one]")]
Json = Annotated[Path | None, result_file(".json", "Write the figures to this file.", "--json")]
Threads = Annotated[int | None, Option(min=1, help="CPU threads. [default: all cores]")]
InstrumentFile = Annotated[
    Path | None, Option(help="For B-scans: the instrument's profile. [default: the model's own]")
]
SensorFile = Annotated[
    Path | None,
    Option(help="A YAML file, such as data.yaml, that states what the sensor's values mean."),
]
BackendName = Annotated[
    str | None,
    Option(
        help="For a bundle: tensorrt, openvino, onnxruntime or tensorrt-simulated. "
        "For a checkpoint: torch or torch-tensorrt."
    ),
]
