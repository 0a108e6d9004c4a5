"""Commands for the machine that a bundle is deployed on."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dmcep.cli.options import BundlePath, Json
from dmcep.cli.output import check_target, print_table, save_json

if TYPE_CHECKING:
    from dmcep.runtime.profile import Profile


def build(
    bundle: BundlePath,
    config: Annotated[Path | None, Option(help="Build settings; see the export folder.")] = None,
) -> None:
    """Build, self-test and audit the TensorRT engine for this machine."""
    from dmcep.core.config import load_settings
    from dmcep.runtime.bundle import Bundle
    from dmcep.runtime.engine_build import BuildSettings
    from dmcep.runtime.profiling import profile_bundle
    from dmcep.workflows.building import build_engine

    opened = Bundle(bundle)
    plan, tested = build_engine(opened, load_settings(BuildSettings, config))
    print(f"Built {plan}")
    print("It passed the self-test." if tested else "It was NOT self-tested: there is no GPU here.")
    if tested:
        _print_profile(profile_bundle(opened, "tensorrt"))


def profile(
    bundle: BundlePath,
    out: Annotated[Path, Option(help="The JSON file to write, for `compress --costs`.")],
    backend: Annotated[str | None, Option(help="tensorrt, openvino or onnxruntime.")] = None,
) -> None:
    """Time each module on this machine, and list float layers and reformats."""
    from dmcep.runtime.bundle import Bundle
    from dmcep.runtime.profiling import profile_bundle

    check_target(out)
    measured = profile_bundle(Bundle(bundle), backend)
    _print_profile(measured)
    save_json(out, asdict(measured))


def doctor(
    bundle: Annotated[Path | None, Argument(help="A bundle to self-test on each backend.")] = None,
    json: Json = None,
) -> None:
    """Show what this machine has, and what to install or change."""
    from dmcep.workflows.doctor import examine

    check_target(json)
    checks = examine(bundle)
    for check in checks:
        print(f"{check.name:15} {'ok' if check.works else 'NO':3} {check.detail}")
    save_json(json, [asdict(check) for check in checks])


def _print_profile(measured: "Profile") -> None:
    from dmcep.core.table import Table

    total_ms = sum(measured.modules_ms.values())
    rows: list[tuple[str, ...]] = [
        (name, f"{ms:.3f}", f"{ms / total_ms:.0%}") for name, ms in measured.modules_ms.items()
    ]
    print(f"{measured.precision.upper()} on {measured.backend} ({measured.device})")
    print_table(Table("Time by module", ("module", "ms", "share"), rows))
    reformats = measured.reformats_ms
    print(f"Reformats: {len(reformats)}, taking {sum(reformats.values()):.3f} ms")
    if measured.precision == "int8":
        print(f"Marked INT8 but run in float: {', '.join(measured.float_though_int8) or 'none'}")
