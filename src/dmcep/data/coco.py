"""COCO JSON: one file with a split's images, classes and boxes."""

import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from dmcep.core.config import LARGEST_JSON_MB
from dmcep.core.errors import DmcepError
from dmcep.core.files import read_limited
from dmcep.data.labels import NamedBoxes, named_box
from dmcep.data.partners import paired
from dmcep.data.sample import Sample


class CocoFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            content = json.loads(read_limited(path, LARGEST_JSON_MB))
            self._read(content)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise DmcepError(
                f"{path} is broken or is not COCO JSON ({error!r:.100}). Export it again."
            ) from error

    def samples(self) -> list[Sample]:
        home, token = self.path.parent, self.path.stem.removeprefix("instances_")
        roots = [home, home.parent] if home.name.lower() == "annotations" else [home]
        folders = [root / x for root in roots for x in (f"images/{token}", token, "images", "")]
        images = [self._image(name, folders) for name in self._frames]
        pairs = zip(paired(images), self._frames.values(), strict=True)
        samples = [replace(sample, label=boxes) for sample, boxes in pairs]
        return sorted(samples, key=lambda sample: sample.image)

    def _read(self, content: dict[str, Any]) -> None:
        names = {each["id"]: str(each["name"]) for each in content["categories"]}
        images = {each["id"]: each for each in content["images"]}
        rows = defaultdict(list)
        for each in content.get("annotations", []):
            image, (x, y, width, height) = images[each["image_id"]], each["bbox"]
            corners, size = (x, y, x + width, y + height), (image["width"], image["height"])
            where = f"{self.path}, annotation {each.get('id')}"
            rows[each["image_id"]].append(
                named_box(names[each["category_id"]], corners, size, where)
            )
        self._frames = {
            image["file_name"].replace("\\", "/"): NamedBoxes(self.path, tuple(rows[key]))
            for key, image in images.items()
        }
        if not len(self._frames) == len(images) == len(content["images"]):
            raise ValueError("two images share an id or a file name")
        # Roboflow lists the project itself as a class, above the real ones.
        used = {row[0] for each in rows.values() for row in each}
        groups = {each.get("supercategory") for each in content["categories"]} - used
        own = {
            each["name"]
            for each in content["categories"]
            if each.get("supercategory") == each["name"]
        }
        self.names = tuple(
            dict.fromkeys(x for _, x in sorted(names.items()) if x not in groups - own)
        )

    def _image(self, name: str, folders: list[Path]) -> Path:
        places = (folder / each for each in (name, Path(name).name) for folder in folders)
        if (found := next((place for place in places if place.is_file()), None)) is None:
            raise DmcepError(
                f"{self.path} lists {name}, which is neither beside it nor in images/. Export the "
                "set with its images."
            )
        return found
