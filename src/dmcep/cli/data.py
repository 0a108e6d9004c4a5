"""Commands on data sets."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from dmcep.cli.options import Json, Out
from dmcep.cli.output import print_table, save_json
from dmcep.core.errors import DmcepError


def synth(
    kind: Annotated[
        Literal["track", "line", "bscan", "recording"],
        Argument(help="A labelled set (track, bscan), or a stretch for `run` (line, recording)."),
    ],
    out: Out,
    count: Annotated[int, Option(min=3, help="Frames in all.")] = 600,
    seed: Annotated[int, Option(min=0)] = 0,
    size: Annotated[int, Option(min=64, max=2048, help="A camera frame's side, in pixels.")] = 640,
    hard: Annotated[
        bool, Option("--hard", help="Add ballast, rust, look-alikes and borderline defects.")
    ] = False,
    both_rails: Annotated[
        bool, Option("--both-rails", help="A line with a camera over each rail.")
    ] = False,
    gnss: Annotated[bool, Option("--gnss", help="A line with a GNSS log.")] = False,
    later: Annotated[
        bool, Option("--later", help="The same line a month later, for `report --against`.")
    ] = False,
) -> None:
    """Render synthetic frames. A labelled set is split 8:1:1."""
    from dmcep.data.synth.line import Trip, write_line, write_strip
    from dmcep.data.synth.write import split_counts, write_bscan_set, write_track_set

    if hard and kind not in ("track", "line"):
        raise DmcepError(f"--hard is for track and line, not for {kind}. Leave it out.")
    if (trip := Trip(both_rails, gnss, later)) != Trip() and kind != "line":
        raise DmcepError(f"--both-rails, --gnss and --later are for line, not for {kind}.")
    if kind == "line":
        write_line(out, count, seed, size, hard, trip)
    elif kind == "recording":
        write_strip(out, count, seed)
    elif kind == "bscan":
        write_bscan_set(out, split_counts(count), seed)
    else:
        write_track_set(out, split_counts(count), seed, size, hard)
    print(f"Wrote {count} synthetic {kind} frames to {out}")


def check(
    data: Annotated[Path, Argument(help="A data.yaml, or its folder.")], json: Json = None
) -> None:
    """Report a data set's classes, pairing and depth range, and every problem in it."""
    from dmcep.data.check import check_dataset
    from dmcep.data.check_report import check_notes, check_table
    from dmcep.data.dataset import open_dataset

    dataset = open_dataset(data)
    reports = check_dataset(dataset)
    print_table(check_table(dataset, reports))
    for note in check_notes(dataset, reports):
        print(note)
    save_json(json, {split: asdict(report) for split, report in reports.items()})
    if problems := [problem for report in reports.values() for problem in report.problems]:
        raise DmcepError("\nerror: ".join(problems))
    print("No problems found.")
