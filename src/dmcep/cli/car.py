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
    out: Out,
    source: Annotated[
        list[str] | None,
        Option(
            help="A folder with images/ and depth/, a video, gst:PIPELINE or FILE.py:CLASS. Leave "
            "it out if --config lists `cameras`."
        ),
    ] = None,
    config: Annotated[Path | None, Option(help="Settings; see the runtime folder.")] = None,
    follow: Annotated[bool, Option("--follow", help="Wait for more files.")] = False,
    backend: BackendName = None,
    threads: Threads = None,
) -> None:
    """Inspect the frames of one camera or several. Run the same command again to resume."""
    from dmcep.core.machine import keep_freed_memory
    from dmcep.service.report import alarm_lines, summary_lines
    from dmcep.service.settings import load_run_settings
    from dmcep.service.summary import summarize
    from dmcep.workflows.running import run_service

    if source and len(source) > 1:
        raise DmcepError(
            f"--source is given {len(source)} times, but takes one camera. For several, list "
            "them under `cameras` in the --config file."
        )
    keep_freed_memory()
    stop, endings = threading.Event(), (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(ending, lambda *_: stop.set()) for ending in endings]
    try:
        settings = load_run_settings(config)
        run_service(
            bundle, source[0] if source else None, out, settings, follow, backend, threads, stop
        )
    finally:
        for ending, handler in zip(endings, before, strict=True):
            signal.signal(ending, handler)
    summary = summarize(out, with_findings=False)
    print(*summary_lines(summary), *alarm_lines(summary), f"Next: dmcep report {out}", sep="\n")
    for name, each in (summary.cameras or {source[0] if source else "": summary}).items():
        if each.missed and not each.inspected and not stop.is_set():
            raise DmcepError(f"No frame of {name} could be inspected. The alarms above say why.")


def report(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="The --out folders of `dmcep run`.")
    ],
    csv: Annotated[Path | None, Option(help="Write the findings to this file.")] = None,
    geojson: Annotated[Path | None, Option(help="Write them for a map, such as QGIS.")] = None,
    json: Json = None,
    html: Annotated[
        Path | None, Option(help="Write the page here, and not into the first RUN.")
    ] = None,
    config: Annotated[
        Path | None, Option(help="Correct the position, cameras, line, date or priority.")
    ] = None,
    against: Annotated[
        Path | None, Option(help="An earlier run. Findings are then new, persisting or gone.")
    ] = None,
    against_config: Annotated[Path | None, Option(help="As --config, for that run.")] = None,
) -> None:
    """Write RUN/report.html: the findings, and the track that was not inspected."""
    from dmcep.service.changes import compared
    from dmcep.service.combining import combined_runs
    from dmcep.service.exports import findings_csv, findings_geojson
    from dmcep.service.report import alarm_lines, summary_lines
    from dmcep.service.run_page import run_html
    from dmcep.service.settings import load_corrections
    from dmcep.service.summary import summarize

    if len({run.resolve() for run in runs}) < len(runs):
        raise DmcepError("A run is given twice. Give each once.")
    if against_config and not against:
        raise DmcepError("--against-config corrects the run of --against. Give that too.")
    check_target(csv, ".csv")
    check_target(geojson, ".geojson")
    check_target(page := html or runs[0] / "report.html", ".html")
    corrections = load_corrections(config)
    if corrections.position and len(runs) > 1:
        raise DmcepError(f"The `position` in {config} fits one run. Report on each by itself.")
    summary = combined_runs({str(run): summarize(run, corrections) for run in runs})
    if against:
        summary = compared(summary, summarize(against, load_corrections(against_config)))
    if csv:
        write_atomic(csv, findings_csv(summary, runs[0]))
    if geojson:
        write_atomic(geojson, findings_geojson(summary, runs[0]))
    save_json(json, summary.to_json())
    write_atomic(page, run_html(page.parent, summary).encode())
    print(*summary_lines(summary), *alarm_lines(summary), f"Report: {page}", sep="\n")
    if geojson and (unplaced := sum(each.latitude is None for each in summary.listed)):
        print(f"{unplaced} entries of {geojson} are not on the map, since no GNSS fix places them.")


def status(run: RunFolder, json: Json = None) -> None:
    """Show a run's rate, gaps and alarms, also while it goes on."""
    from dmcep.service.report import alarm_lines, gap_table, summary_lines
    from dmcep.service.summary import summarize
    from dmcep.workflows.running import is_running

    summary, running = summarize(run, with_findings=False), is_running(run)
    cameras = summary.cameras.values() or [summary]
    ended = summary.sessions and all(x.sessions[-1]["ended_s"] for x in cameras if x.sessions)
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
