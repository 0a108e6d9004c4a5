"""The service's loop."""

import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from dmcep.core.errors import DmcepError
from dmcep.core.parallel import MOST_WORKERS, core_count
from dmcep.service.frames import Outcome, Source, SourceFrame
from dmcep.service.inspection import Inspector
from dmcep.service.ledger import Entry
from dmcep.service.recorder import Recorder
from dmcep.service.systemd import notify_systemd

_REGISTER_FIRST, _REGISTER_EVERY = 5, 100
_FILES_AHEAD = 12
"""Work for the time that a commit waits for the disk. A live frame would hold its pixels."""


def serve(
    source: Source,
    inspect: Inspector,
    recorder: Recorder,
    stop: threading.Event,
    cores: int | None = None,
) -> None:
    """Inspect until the source ends or `stop` is set. Frames are recorded in order of arrival."""
    workers, count, error, ended = min(cores or core_count(), MOST_WORKERS), 0, None, False
    ledger, ahead = recorder.ledger, 2 * workers + (0 if source.live else _FILES_AHEAD)
    last: tuple[Entry, SourceFrame] | None = None
    pending: deque[tuple[Entry, Future[Outcome]]] = deque()

    def record_next() -> None:
        entry, future = pending.popleft()
        recorder.record(entry, future.result())

    def admit_waiting() -> None:
        for frame in source.listed():
            ledger.admit(frame)
            recorder.commit_if_due()

    notify_systemd("READY=1")
    with ThreadPoolExecutor(workers) as pool:
        try:
            admit_waiting()
            for frame in source:
                if frame:
                    # If a file comes twice, its first status decides whether it is inspected.
                    while not source.live and any(x.name == frame.name for x, _ in pending):
                        record_next()
                    if (entry := ledger.admit(frame)).due:
                        joined = last and ledger.legs.adjacent(last[0].identity, entry.identity)
                        previous = last[1] if last and joined else None
                        check_register = count < _REGISTER_FIRST or count % _REGISTER_EVERY == 0
                        job = pool.submit(inspect, frame, previous, check_register)
                        pending.append((entry, job))
                        count += 1
                    last = entry, frame
                while pending and (pending[0][1].done() or len(pending) > ahead):
                    record_next()
                recorder.tick(idle=frame is None and not pending)
                if stop.is_set():
                    break
            else:
                while pending:
                    record_next()
                    recorder.tick(idle=False)
                ended = True
        except DmcepError as failure:
            error = str(failure)
            raise
        finally:
            if not ledger.store.failed:
                while pending:
                    record_next()
                if not ended:
                    admit_waiting()
                recorder.close(error)
