"""Which Jetson this is, from the files that JetPack keeps."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/")


@dataclass(frozen=True)
class Board:
    model: str
    release: str
    """Of Jetson Linux, such as 36.4.3."""
    power_mode: str

    def __str__(self) -> str:
        return f"{self.model}, Jetson Linux {self.release}, power mode {self.power_mode}"


def this_board(root: Path = ROOT) -> Board | None:
    """None on any other machine."""
    model = read_text(root / "proc/device-tree/model").rstrip("\0")
    release = re.search(r"R(\d+).*?REVISION: ([\d.]+)", read_text(root / "etc/nv_tegra_release"))
    if not release and "Jetson" not in model:
        return None
    return Board(model or "Jetson", ".".join(release.groups()) if release else "?", _mode(root))


def read_text(path: Path) -> str:
    """Empty if it cannot be read, as a sensor cannot while its part of the chip is powered down."""
    try:
        with path.open("rb", buffering=0) as file:
            return (file.read() or b"").decode(errors="replace").strip()
    except OSError:
        return ""


def _mode(root: Path) -> str:
    status = re.search(r"pmode:(\d+)", read_text(root / "var/lib/nvpmodel/status"))
    if not status:
        return "?"
    entry = rf"^<\s*POWER_MODEL\s+ID={int(status[1])}\s+NAME=([^\s>]+)"
    named = re.search(entry, read_text(root / "etc/nvpmodel.conf"), re.MULTILINE)
    return named[1] if named else str(int(status[1]))
