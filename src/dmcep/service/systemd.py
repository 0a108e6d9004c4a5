"""Messages to systemd, as sd_notify defines them."""

import os
import socket
from contextlib import AbstractContextManager, suppress

from dmcep.core.parallel import repeating

_EXTEND_EVERY_S, _EXTEND_BY_S = 20, 120


def notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        address = "\0" + address[1:] if address[0] == "@" else address
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(state.encode(), socket.MSG_DONTWAIT, address)


def extending_start(every_s: float = _EXTEND_EVERY_S) -> AbstractContextManager[None]:
    """Hold off the start timeout. An engine build that it cut short would begin anew for ever."""
    return repeating(lambda: notify_systemd(f"EXTEND_TIMEOUT_USEC={_EXTEND_BY_S * 10**6}"), every_s)
