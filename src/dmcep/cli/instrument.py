"""The command that describes a flaw detector's pictures."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dmcep.core.errors import DmcepError

_PROFILE, _MOST_DRAWN, _MOST_OUTSIDE_PX = "instrument.yaml", 12, 50


def instrument(
    images: Annotated[list[Path], Argument(help="B-scans of one instrument, or folders of them.")],
    out: Annotated[Path, Option(help="The folder for the draft and the drawings.")] = Path(
        "runs/instrument"
    ),
    mm_per_px: Annotated[
        float | None, Option(min=0.01, max=100, help="The scale along the rail. [default: 2]")
    ] = None,
    panes: Annotated[
        str | None, Option(help="Panes across and down, such as 2x1. [default: as found]")
    ] = None,
    instrument: Annotated[
        Path | None, Option(help="Draw what this profile reads, and draft none.")
    ] = None,
) -> None:
    """Draft a B-scan instrument's profile from its pictures, and draw what it reads."""
    from dmcep.core.files import write_atomic
    from dmcep.tasks.bscan.echoes import read_rails
    from dmcep.vision.images import encode
    from dmcep.vision.instrument import load_instrument
    from dmcep.workflows.detection import find_samples
    from dmcep.workflows.drafting import comparison, draft_profile, pixels_outside

    grid = re.fullmatch(r"([1-8])[x,]([1-8])", (panes or "1x1").lower())
    if not grid:
        raise DmcepError(f"--panes is {panes}. Give the panes across and down, such as 2x1.")
    samples = [x for x in find_samples(images, None) if not x.image.name.endswith("-read.png")]
    if not samples:
        raise DmcepError(f"{images[0]} holds no B-scans. Give the instrument's own pictures.")
    if instrument:
        profile = load_instrument(instrument)
    else:
        stated = (int(grid[1]), int(grid[2])) if panes else None
        profile, text = draft_profile([x.image for x in samples], mm_per_px, stated)
        target = out / _PROFILE
        if target.exists() and b"  colour1: " not in target.read_bytes():
            raise DmcepError(
                f"{target} has been edited, and stays as it is. Check it with `--instrument "
                f"{target}`, or choose another --out."
            )
        write_atomic(target, text.encode())
        print(f"{text}\nWrote {target}. Name its colours there.")
    drawn = [x.image for x in samples[:_MOST_DRAWN]]
    for index, path in enumerate(drawn):
        numbered = len({x.stem for x in drawn}) < len(drawn)
        target = out / f"{f'{index}-' * numbered}{path.stem}-read.png"
        drawing = comparison(path, profile, drafted=not instrument)
        write_atomic(target, encode(drawing, ".png"))
        print(f"Wrote {target}, with the original and what was read.")
    if profile.panes and (outside := pixels_outside(drawn[0], profile)) > _MOST_OUTSIDE_PX:
        print(
            f"{outside} pixels of {drawn[0].name} have a probe's colour and lie outside the panes. "
            "If they are a rail's echoes, give `--panes`, or correct `panes` in the profile."
        )
    # After drawing, so that the drawings show what does not fit.
    for sample in samples if instrument else ():
        with sample.naming_files():
            read_rails(sample.read(False)[0], profile)
