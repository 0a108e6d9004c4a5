"""Commands for trips that have been recorded."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dmcep.core.errors import require_extra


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
