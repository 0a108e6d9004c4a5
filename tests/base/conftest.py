"""The base install, driven through its command as a user would. Nothing here imports dmcep.

`make test-base` runs these on Python 3.10, and `make test-jetson` some on emulated aarch64. Both
first build the bundle that `make gate` judges.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

VENV = Path(os.environ.get("DMCEP_TEST_VENV", sys.prefix)).absolute()


def pytest_configure(config):
    config.addinivalue_line("markers", "on_the_car: also runs on emulated aarch64")


@pytest.fixture
def call(tmp_path):
    """Runs a program of the environment in an empty folder, and returns all that it printed."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    env["DMCEP_CACHE"] = str(tmp_path / "cache")

    def run(program, *arguments, status=0):
        command = [VENV / "bin" / program, *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run
