"""Model updates on the car: a folder of bundles, with the links `current` and `previous`."""

from pathlib import Path

from dmcep.core.errors import DmcepError
from dmcep.core.files import link_atomic, staged_folder, write_atomic
from dmcep.runtime.backends.tensorrt.build import BuildSettings
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import default_backend, listing, open_backend
from dmcep.workflows.building import ensure_built

CURRENT, PREVIOUS = "current", "previous"


def switch(
    models: Path, new: Path | None, backend: str | None, settings: BuildSettings | None
) -> tuple[Path, str]:
    """Make `new`, or else the previous bundle, current once it passes its self-test here."""
    for link in models / CURRENT, models / PREVIOUS:
        if link.exists() and not link.is_symlink():
            raise DmcepError(f"{link} is not a link that dmcep made. Choose another --models.")
    if new is None and not (models / PREVIOUS).exists():
        raise DmcepError(f"{models} has no previous bundle to go back to. Switch to one by path.")
    bundle = Bundle(new or (models / PREVIOUS).resolve())
    name = backend or default_backend(bundle)
    if listing(name).builds_engines:
        ensure_built(bundle, settings)
    label = open_backend(bundle, name).label
    home = models / bundle.digest[:12]
    contents = bundle.contents()
    # A copy that is whole stays: while it was being replaced, `current` might point at nothing.
    if any(not (home / x).is_file() or (home / x).read_bytes() != contents[x] for x in contents):
        with staged_folder(home) as stage:
            for file, content in contents.items():
                write_atomic(stage / file, content)
    current = models / CURRENT
    if current.exists() and current.resolve() != home.resolve():
        link_atomic(models / PREVIOUS, current.readlink())
    link_atomic(current, Path(home.name))
    return home, label
