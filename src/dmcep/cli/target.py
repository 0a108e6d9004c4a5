"""Commands for the machine that a bundle is deployed on."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from dmcep.cli.options import BundlePath, Json, result_file
from dmcep.cli.output import print_table, save_json
from dmcep.core.errors import DmcepError
from dmcep.core.files import write_atomic
from dmcep.core.table import Table

if TYPE_CHECKING:
    from dmcep.runtime.profile import Profile


def build(
    bundle: BundlePath,
    config: Annotated[
        Path | None, Option(help="A YAML file, or orin-nano, orin-nx, agx-orin, rtx or rtx-ahead.")
    ] = None,
    variant: Annotated[
        str | None, Option(help="Build only this one: int8-fp16, int8-fp32, fp16 or fp32.")
    ] = None,
    out: Annotated[Path | None, Option(help="Also write the engine's plan to this file.")] = None,
) -> None:
    """Build, self-test and time each TensorRT variant, and keep the fastest that passes."""
    from dmcep.core.config import load_settings
    from dmcep.core.recipes import find_recipe
    from dmcep.runtime.backends.tensorrt.build import BuildSettings
    from dmcep.runtime.bundle import Bundle
    from dmcep.runtime.profiling import profile_bundle
    from dmcep.workflows.building import build_engine

    if out and out.exists() and (out.is_dir() or out.suffix not in (".plan", ".engine", ".trt")):
        raise DmcepError(f"{out} exists and is not a .plan file. Choose another --out.")
    opened = Bundle(bundle)
    settings = load_settings(BuildSettings, find_recipe("export", config))
    built = build_engine(opened, settings, variant)
    for name in opened.manifest.variants:
        outcome = "built" if name == built.variant else "not tried"
        if name in built.failures:
            outcome = f"FAILED. {built.failures[name]}"
        elif name in built.latencies_ms:
            outcome = f"passed the self-test, {built.latencies_ms[name]:.3f} ms per call"
        print(f"{name:10} {'kept: ' * (name == built.variant)}{outcome}")
    if out:
        write_atomic(out, built.plan.read_bytes())
    print(f"Built {out or built.plan}, the variant {built.variant}")
    if built.latencies_ms:
        _print_profile(profile_bundle(opened, "tensorrt", built.variant))
    else:
        print("It was NOT self-tested or timed: there is no GPU here.")


def profile(
    bundle: BundlePath,
    out: Annotated[Path, result_file(".json", "The JSON file to write, for `compress --costs`.")],
    backend: Annotated[str | None, Option(help="tensorrt, openvino or onnxruntime.")] = None,
) -> None:
    """Time each module on this machine, and list float layers and reformats."""
    from dmcep.runtime.bundle import Bundle
    from dmcep.runtime.profiling import profile_bundle

    measured = profile_bundle(Bundle(bundle), backend)
    _print_profile(measured)
    save_json(out, asdict(measured))


def doctor(
    bundle: Annotated[Path | None, Argument(help="A bundle to self-test on each backend.")] = None,
    json: Json = None,
) -> None:
    """Show what this machine has, and what to install or change.

    Exits with 1 if OpenCV is too old, if a Jetson cannot use its GPU, or if the bundle fails on
    the backend that `run` would use.
    """
    from dmcep.workflows.doctor import examine

    checks = examine(bundle)
    for check in checks:
        print(f"{check.name:15} {'ok' if check.works else 'NO':3} {check.detail}")
    save_json(json, [asdict(check) for check in checks])
    if failed := [check.name for check in checks if check.required and not check.works]:
        print(f"This machine is not ready. See above: {', '.join(failed)}.")
        raise Exit(1)


def _print_profile(measured: "Profile") -> None:
    total_ms = sum(measured.modules_ms.values())
    rows: list[tuple[str, ...]] = [
        (name, f"{ms:.3f}", f"{ms / total_ms:.0%}") for name, ms in measured.modules_ms.items()
    ]
    precision = (measured.variant or measured.precision).upper()
    print(f"{precision} on {measured.backend} ({measured.device})")
    print_table(Table("Time by module", ("module", "ms", "share"), rows))
    reformats = measured.reformats_ms
    print(f"Reformats: {len(reformats)}, taking {sum(reformats.values()):.3f} ms")
    if measured.precision == "int8":
        print(f"Marked INT8 but run in float: {', '.join(measured.float_though_int8) or 'none'}")
