"""Runs independent jobs on a Ray cluster."""

import logging
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar
from unittest.mock import patch

from dmcep.core.errors import DmcepError, require_extra
from dmcep.core.parallel import core_count

T = TypeVar("T")
R = TypeVar("R")
LOCAL = "local"
_RETRIES, _OBJECT_STORE_BYTES = 3, 100 * 2**20
_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name this holds on Linux. Without it, Ray finds its own address by opening a
    # socket to a public DNS server, and a cluster that it starts listens on all interfaces.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
_IF_LOCAL = "The machine may be too busy. Run the command again, or leave out --ray."
_IF_JOINING = "Give `local`, or on a machine of the cluster `auto` or its head's HOST:PORT."


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Join the cluster at `address`, or with `local` start one that only this user can reach."""
    require_extra("ray", "ray")
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _ENVIRONMENT))
        options: dict[str, Any] = {}
        if address == LOCAL:
            os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
            options = {
                "num_cpus": core_count(),
                "resources": {"TPU": 0},  # Ray would ask a metadata server about one that it found.
                "include_dashboard": False,
                "object_store_memory": _OBJECT_STORE_BYTES,
            }
        import ray

        # It has read the environment already if it was imported before.
        stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        # With the dashboard and usage reports off, Ray 2.61 still starts the dashboard's process,
        # which then queries the metadata servers of three clouds. No setting prevents that.
        stack.enter_context(patch("ray._private.node.Node.start_api_server"))
        stack.callback(ray.shutdown)
        try:
            ray.init(address, logging_level=logging.ERROR, **options)
        except Exception as error:  # Ray raises a bare one if the machine is too busy to start it.
            cause = " ".join(str(error).split())
            remedy = _IF_LOCAL if address == LOCAL else _IF_JOINING
            raise DmcepError(f"Ray at {address} cannot be used ({cause}). {remedy}") from error
        yield


def map_unordered(
    address: str, work: Callable[[T], R], jobs: Sequence[T], cores: int, gpus: float
) -> Iterator[tuple[T, R | DmcepError]]:
    """Each job with its result, as they end. A job whose worker dies starts again on another."""
    # Ray would wait for ever for a machine that fits. Only a cluster of the user's may get one.
    if address == LOCAL and cores > core_count():
        raise DmcepError(f"This machine has {core_count()} cores. Lower --threads to that.")
    with connected(address):
        import ray

        if address == LOCAL and gpus and "GPU" not in ray.cluster_resources():
            raise DmcepError("Ray finds no GPU on this machine. Leave out --gpus.")
        remote = ray.remote(num_cpus=cores, num_gpus=gpus, max_retries=_RETRIES)(work)
        pending = {remote.remote(job): job for job in jobs}
        while pending:
            (done,), _ = ray.wait([*pending])
            try:
                result = ray.get(done)
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", None) or error
                result = DmcepError(f"Its worker failed: {type(cause).__name__}: {cause}")
            yield pending.pop(done), result
