"""Runs each camera on a thread of its own, so that one that fails leaves the others at work."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from dmcep.core.errors import DmcepError
from dmcep.core.log import log

RETRY_S = 10.0


def run_cameras(jobs: Mapping[str, Callable[[], None]], stop: threading.Event, retry: bool) -> None:
    """With `retry`, a failed camera is started again for as long as another is at work.

    Once none is, the error is raised, so that systemd restarts the service and its engine.
    """
    working, failures, changed = set(jobs), dict[str, str](), threading.Condition()

    def work(name: str) -> None:
        while True:
            try:
                jobs[name]()
                failures.pop(name, None)
            except DmcepError as error:
                failures[name] = str(error)  # Its traceback would keep the device open.
                log.warning("Camera %s stopped: %s", name, failures[name])
            finally:
                with changed:
                    working.discard(name)
                    changed.notify_all()
            with changed:
                if not retry or name not in failures:
                    return
                if changed.wait_for(lambda: not working, RETRY_S) or stop.is_set():
                    return
                working.add(name)

    with ThreadPoolExecutor(len(jobs)) as pool:
        futures = [pool.submit(work, name) for name in jobs]
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        except BaseException:
            stop.set()
            raise
    if failures and not stop.is_set():
        raise DmcepError(" ".join(f"Camera {name}: {error}" for name, error in failures.items()))
