"""Commands for the inspection car."""

import signal
import threading
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dmcep.cli.options import BackendName, BundlePath, Json, Out, Threads
from dmcep.cli.output import check_target, print_table, save_json
from dmcep.core.errors import DmcepError
from dmcep.core.files import write_atomic

RunFolder = Annotated[Path, Argument(help="The --out folder of `dmcep run`.")]


def run(
    bundle: BundlePath,
    source: Annotated[
        list[str],
        Option(help="A folder with images/ and depth/, a video, gst:PIPELINE or FILE.py:CLASS."),
    ],
    out: Out,
    config: Annotated[Path | None, Option(help="Settings; see the runtime folder.")] = None,
    follow: Annotated[bool, Option("--follow", help="Wait for more files.")] = False,
    backend: BackendName = None,
    threads: Threads = None,
) -> None:
    """Inspect a source's frames. Run the same command again to resume."""
    from dmcep.core.machine import keep_freed_memory
    from dmcep.service.report import alarm_lines, summary_lines
    from dmcep.service.settings import load_run_settings
    from dmcep.service.summary import summarize
    from dmcep.workflows.running import run_service

    if len(source) > 1:
        raise DmcepError(
            f"--source is given {len(source)} times, but a run takes one camera. Start one "
            "`dmcep run` for each, with its own --out."
        )
    keep_freed_memory()
    stop, endings = threading.Event(), (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(ending, lambda *_: stop.set()) for ending in endings]
    try:
        settings = load_run_settings(config)
        run_service(bundle, source[0], out, settings, follow, backend, threads, stop)
    finally:
        for ending, handler in zip(endings, before, strict=True):
            signal.signal(ending, handler)
    summary = summarize(out, with_findings=False)
    print(*summary_lines(summary), *alarm_lines(summary), f"Next: dmcep report {out}", sep="\n")
    if summary.missed and not summary.inspected and not stop.is_set():
        raise DmcepError(f"No frame of {source[0]} could be inspected. The alarms above say why.")


def report(
    run: RunFolder,
    csv: Annotated[Path | None, Option(help="Write the findings to this file.")] = None,
    json: Json = None,
    config: Annotated[Path | None, Option(help="Place the frames by this file's position.")] = None,
) -> None:
    """Write RUN/report.html: the findings, and the track that was not inspected."""
    from dmcep.service import report as writing
    from dmcep.service.settings import load_run_settings
    from dmcep.service.summary import summarize

    check_target(csv, ".csv")
    check_target(page := run / "report.html", ".html")
    summary = summarize(run, load_run_settings(config).position if config else None)
    if csv:
        write_atomic(csv, writing.findings_csv(summary, run))
    save_json(json, summary.to_json())
    write_atomic(page, writing.run_html(run, summary).encode())
    print(
        *writing.summary_lines(summary), *writing.alarm_lines(summary), f"Report: {page}", sep="\n"
    )


def status(run: RunFolder, json: Json = None) -> None:
    """Show a run's rate, gaps and alarms, also while it goes on."""
    from dmcep.service.report import alarm_lines, gap_table, summary_lines
    from dmcep.service.summary import summarize
    from dmcep.workflows.running import is_running

    summary, running = summarize(run, with_findings=False), is_running(run)
    ended = summary.sessions and summary.sessions[-1]["ended_s"]
    print("Running." if running else "Ended." if ended else "Cut off.")
    if latest := summary.telemetry:
        print(f"Rate: {latest['fps']:.1f} FPS, as of {time.time() - latest['time_s']:.0f} s ago.")
        for name, value in (latest["board"] or {}).items():
            print(f"  {name}: {value}")
    print(*summary_lines(summary), *alarm_lines(summary), sep="\n")
    if summary.gaps:
        print_table(gap_table(summary.gaps, 10))
    save_json(json, summary.to_json() | {"running": running})


def switch(
    models: Annotated[Path, Option(help="The folder of bundles. The service runs its `current`.")],
    bundle: Annotated[Path | None, Argument(help="The new bundle.")] = None,
    back: Annotated[bool, Option("--back", help="Return to the previous bundle.")] = False,
    config: Annotated[Path | None, Option(help="Build settings; see the export folder.")] = None,
    backend: BackendName = None,
) -> None:
    """Self-test a bundle, and only then make it the current one."""
    from dmcep.core.config import load_settings
    from dmcep.core.recipes import find_recipe
    from dmcep.runtime.backends.tensorrt.build import BuildSettings
    from dmcep.workflows import switching

    if back == bool(bundle):
        raise DmcepError("Give either a bundle or --back.")
    settings = load_settings(BuildSettings, find_recipe("export", config)) if config else None
    home, name = switching.switch(models, bundle, backend, settings)
    print(f"{home} passed its self-test on {name}, and is now current. Restart the service.")
