"""The `dmcep` command. Each command imports its work when it runs, so that --help is quick."""

import logging
import sys
from typing import Annotated

import typer

from dmcep.cli import car, data, depot, instrument, measuring, models, target, workstation
from dmcep.cli.output import show_log
from dmcep.core.errors import DmcepError

app = typer.Typer(
    help="Prune, quantize and deploy DMCEP, a gray + depth detector of rail fastener defects.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    workstation.demo,
    data.synth,
    data.check,
    instrument.instrument,
    workstation.train,
    workstation.compress,
    workstation.export,
    workstation.import_,
    target.build,
    target.profile,
    models.detect,
    models.eval,
    measuring.bench,
    measuring.merge,
    measuring.gate,
    car.run,
    car.status,
    car.report,
    depot.review,
    depot.reprocess,
    car.switch,
    target.doctor,
):
    app.command(command.__name__.rstrip("_"))(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"dmcep {version('dmcep')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Options that come before a command."""


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 when done, 1 when a gate or budget failed, and 2 on bad input or usage."""
    show_log(logging.INFO)
    try:
        app(arguments, prog_name="dmcep")
    except DmcepError as error:
        _fail(str(error))
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        _fail(
            f"{where}{error.strerror or error}. Check the path, its permissions and the free space."
        )


def _fail(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)
