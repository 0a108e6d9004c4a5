"""A Jetson's clocks, temperature, power and throttling, from sysfs. It needs no privileges."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dmcep.core.parallel import repeating
from dmcep.jetson.board import ROOT, read_text

_WHOLE_MODULE = (("VDD_IN",), ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"))
"""The rails that add up to an Orin Nano's or NX's power, and to an AGX Orin's."""
_SLOWING = ("cpufreq", "devfreq", "throttle-alert")
"""Cooling devices that take clock speed away. The fan is one too, and does not."""


@dataclass(frozen=True)
class Reading:
    cpu_mhz: float | None
    gpu_mhz: float | None
    hottest_c: float | None
    power_w: float | None
    throttled_by: tuple[str, ...]
    over_current_events: int
    """Since boot. Each one halves the clocks for a moment."""


def read_telemetry(root: Path = ROOT) -> Reading:
    system, thermal = root / "sys", root / "sys/class/thermal"
    cooling = {read_text(x / "type"): _number(x / "cur_state") for x in thermal.glob("cooling_*")}
    return Reading(
        _largest(system.glob("devices/system/cpu/cpufreq/policy*/scaling_cur_freq"), 1e3),
        _largest(system.glob("class/devfreq/*gpu*/cur_freq"), 1e6),
        _largest(thermal.glob("thermal_zone*/temp"), 1e3),
        power_w(root),
        tuple(sorted(k for k, on in cooling.items() if on and any(x in k for x in _SLOWING))),
        sum(_number(path) or 0 for path in system.glob("class/hwmon/*/oc?_event_cnt")),
    )


def power_w(root: Path = ROOT) -> float | None:
    """The module's power from its INA3221 monitors, or None where they are not all there."""
    rails = {}
    for label in root.glob("sys/class/hwmon/*/in?_label"):
        channel = label.name[2]
        mv, ma = (_number(label.with_name(f"{kind}{channel}_input")) for kind in ("in", "curr"))
        if mv is not None and ma is not None:
            rails[read_text(label)] = mv * ma / 1e6
    whole = next((names for names in _WHOLE_MODULE if rails.keys() >= set(names)), None)
    return sum(rails[name] for name in whole) if whole else None


@contextmanager
def sampling_power(root: Path = ROOT) -> Iterator[list[float]]:
    """Fills the list with watts while the block runs. It stays empty on a board that gives none."""
    watts: list[float] = []

    def sample() -> None:
        if (now := power_w(root)) is not None:
            watts.append(now)

    sample()
    with repeating(sample, 0.1):
        yield watts


def _number(path: Path) -> int | None:
    text = read_text(path)
    return int(text) if text.lstrip("-").isdigit() else None


def _largest(paths: Iterable[Path], unit: float) -> float | None:
    return max((value / unit for value in map(_number, paths) if value is not None), default=None)
