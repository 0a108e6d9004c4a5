"""Commands for trips that have been recorded."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dmcep.cli.options import BackendName, BundlePath
from dmcep.core.errors import DmcepError, require_extra


def review(
    run: Annotated[Path, Argument(help="The --out folder of `dmcep run`.")],
    export: Annotated[
        Path | None, Option(help="Write the reviewed frames here as a data set, and exit.")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8642,
    config: Annotated[Path | None, Option(help="Corrected settings, as for `report`.")] = None,
) -> None:
    """Serve a page on this machine for confirming, rejecting and relabelling findings."""
    from dmcep.review.export import export_reviewed
    from dmcep.service.settings import load_corrections

    corrections = load_corrections(config)
    if export:
        exported = export_reviewed(run, export, corrections)
        print(f"Wrote {exported.frames} frames to {export}.", *exported.lines(), sep="\n")
        return
    require_extra("review", "flask", "waitress")
    from dmcep.review.server import HOST, listen

    server = listen(run, port, corrections)
    print(f"Open http://{HOST}:{server.effective_port}/ in a browser. Ctrl-C stops.", flush=True)
    server.run()


def reprocess(
    bundle: BundlePath,
    runs: Annotated[list[Path], Argument(help="The --out folders of `dmcep run`.")],
    out: Annotated[Path, Option(help="The folder in which each trip gets a new run.")],
    ray: Annotated[
        str | None,
        Option(
            metavar="ADDRESS", help="A Ray cluster: `auto`, HOST:PORT, or `local` to start one."
        ),
    ] = None,
    backend: BackendName = None,
    threads: Annotated[
        int | None, Option(min=1, help="Cores for each trip. [default: all, or 1 with --ray]")
    ] = None,
    gpus: Annotated[float, Option(min=0, max=1, help="With --ray, a trip's share of a GPU.")] = 0,
) -> None:
    """Inspect recorded trips again with another bundle. Run the same command again to resume."""
    from dmcep.workflows import reprocessing

    failed, done = [], 0
    for trip, result in reprocessing.reprocess(bundle, runs, out, ray, backend, threads, gpus):
        if isinstance(result, DmcepError):
            failed.append(f"{trip.run}: {result}")
            print(f"{trip.run} was not reprocessed.", flush=True)
        else:
            done += 1
            print(f"{trip.run} -> {trip.out}", *result, sep="\n  ", flush=True)
    if failed:
        count = f"{len(failed)} of {len(failed) + done} trips were not reprocessed."
        raise DmcepError("\n".join([count, *failed]))
