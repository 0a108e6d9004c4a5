"""Start-up time and peak memory, which only a fresh process can show."""

import json
import re
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

from dmcep.core.config import parse
from dmcep.core.errors import DmcepError
from dmcep.data.sample import Sample
from dmcep.vision.spec import InputSpec
from dmcep.workflows.detector import Detector


def footprint(
    model: Path, backend: str, threads: int | None, sample: Sample, spec: InputSpec
) -> tuple[float, float | None]:
    """Seconds and peak MB from starting Python, through the self-test, to the first boxes."""
    files = str(model), str(sample.image), str(sample.depth or sample.image)
    job = json.dumps([*files, backend, threads, asdict(spec)])
    start = time.time()
    child = subprocess.run([sys.executable, "-m", __name__, job], capture_output=True, text=True)
    if child.returncode:
        cause = (child.stderr.splitlines() or ["killed"])[-1]
        raise DmcepError(f"{model} does not start in a second process ({cause}). Free some memory.")
    ready, peak_mb = json.loads(child.stdout.splitlines()[-1])
    return ready - start, peak_mb


def _first_frame(
    model: str, image: str, depth: str, backend: str, threads: int | None, spec: dict
) -> None:
    detector = Detector(model, backend, threads)
    detector.spec = parse(InputSpec, spec, Path(model))
    detector(*Sample(Path(image), Path(depth)).read(detector.spec.depth is not None))
    # getrusage would report the parent's peak, which a child inherits.
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    print(json.dumps([time.time(), peak and int(peak[1]) / 1024]))


if __name__ == "__main__":
    _first_frame(*json.loads(sys.argv[1]))
