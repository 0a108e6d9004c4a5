"""Errors that a user can act on."""

import importlib.util
import sys


class DmcepError(Exception):
    """Bad input or usage. The message is one line that names the file and the remedy."""


class WrongOutputError(DmcepError):
    """A model runs, but what it computes cannot be trusted."""


class StreamError(DmcepError):
    """An array that cannot be used. Whoever read it from a file puts the file's name first."""

    def __init__(self, stream: str, problem: str) -> None:
        super().__init__(f"The {stream} {problem}")
        self.stream, self.problem = stream, problem


def require_extra(extra: str, *modules: str) -> None:
    """Raise, naming the install command, unless all of `modules` are installed."""
    remedy = f'In the dmcep folder, run: pip install ".[{extra}]"'
    if extra == "workstation" and sys.version_info < (3, 12):
        remedy = (
            "The workstation extra needs Python 3.12 or later. Use it on another machine or in "
            "another environment, and bring the bundle here."
        )
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise DmcepError(f"This needs {module}, which is not installed. {remedy}")


def require_workstation() -> None:
    """Raise unless the packages for checkpoints, training and compression are installed."""
    require_extra("workstation", "torch", "safetensors")
