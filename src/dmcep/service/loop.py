"""The service's loop."""

import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from dmcep.core.errors import DmcepError
from dmcep.core.parallel import MOST_WORKERS, core_count
from dmcep.service.frames import Offer, Outcome, Source
from dmcep.service.inspection import Inspector
from dmcep.service.recorder import Recorder, notify_systemd

_REGISTER_FIRST, _REGISTER_EVERY = 5, 100


def serve(source: Source, inspect: Inspector, recorder: Recorder, stop: threading.Event) -> None:
    """Inspect until the source ends or `stop` is set. Frames are recorded in the order offered."""
    workers, count, error = min(core_count(), MOST_WORKERS), 0, None
    previous: Offer | None = None
    pending: deque[Future[Outcome]] = deque()
    notify_systemd("READY=1")
    with ThreadPoolExecutor(workers) as pool:
        try:
            for offer in source:
                if offer and not recorder.store.has_seen(offer):
                    check_register = count < _REGISTER_FIRST or count % _REGISTER_EVERY == 0
                    pending.append(pool.submit(inspect, offer, previous, check_register))
                    count += 1
                previous = offer or previous
                while pending and (pending[0].done() or len(pending) > 2 * workers):
                    recorder.record(pending.popleft().result())
                recorder.tick(idle=offer is None and not pending)
                if stop.is_set():
                    break
        except DmcepError as failure:
            error = str(failure)
            raise
        finally:
            for each in pending:
                recorder.record(each.result())
            recorder.close(error)
