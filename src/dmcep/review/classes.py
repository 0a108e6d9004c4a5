"""The classes that a run's findings can be given."""

from pathlib import Path

from dmcep.service.layout import camera_folders
from dmcep.service.models import read_models
from dmcep.service.store import reading


def class_names(run: Path) -> list[str]:
    """In the order of the latest model, which a data set for it must keep."""
    names: list[str] = []
    for folder in camera_folders(run).values():
        with reading(folder) as db:
            models = read_models(db, folder).values()
            names += [name for model in reversed(models) for name in model.names]
            # A run of format 1 or 2 does not list its model's classes.
            names += sorted(row[0] for row in db.execute("SELECT DISTINCT name FROM sightings"))
    return list(dict.fromkeys(names))
