"""Messages to systemd, as sd_notify defines them."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_EXTEND_EVERY_S, _EXTEND_BY_S = 20, 120


def notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        address = "\0" + address[1:] if address[0] == "@" else address
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(state.encode(), socket.MSG_DONTWAIT, address)


@contextmanager
def extending_start(every_s: float = _EXTEND_EVERY_S) -> Iterator[None]:
    """Hold off the start timeout. An engine build that it cut short would begin anew for ever."""
    done = threading.Event()

    def extend() -> None:
        while not done.wait(every_s):
            notify_systemd(f"EXTEND_TIMEOUT_USEC={_EXTEND_BY_S * 10**6}")

    (thread := threading.Thread(target=extend, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
