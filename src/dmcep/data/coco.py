"""COCO JSON: one file with a split's images, classes and boxes."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from dmcep.core.errors import DmcepError
from dmcep.data.named_boxes import PixelBox, class_name, from_pixels, json_labels, plain_name
from dmcep.data.partners import paired
from dmcep.data.sample import Sample


class CocoFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with json_labels(path, "COCO JSON", "Export it again.") as content:
            self._read(content)

    def samples(self) -> list[Sample]:
        home, token = self.path.parent, self.path.stem.removeprefix("instances_")
        roots = [home, home.parent] if home.name.lower() == "annotations" else [home]
        folders = [root / x for root in roots for x in (f"images/{token}", token, "images", "")]
        images = [self._image(name, folders) for name in self._frames]
        samples = [
            replace(sample, label=from_pixels(self.path, *frame, sample.image))
            for sample, frame in zip(paired(images), self._frames.values(), strict=True)
        ]
        return sorted(samples, key=lambda sample: sample.image)

    def _read(self, content: dict[str, Any]) -> None:
        categories = content["categories"]
        names = {each["id"]: class_name(each["name"]) for each in categories}
        images = {each["id"]: each for each in content["images"]}
        rows = defaultdict(list)
        for each in content.get("annotations", []):
            x, y, width, height = map(float, each["bbox"])
            corners, is_crowd = (x, y, x + width, y + height), bool(int(each.get("iscrowd") or 0))
            where, name = f"annotation {each.get('id')}", names[each["category_id"]]
            rows[images[each["image_id"]]["id"]].append(PixelBox(where, name, corners, is_crowd))
        self._frames = {}
        for key, image in images.items():
            size = [float(image.get(side) or 0) for side in ("width", "height")]
            self._frames[image["file_name"].replace("\\", "/")] = rows[key], size
        if not len(self._frames) == len(images) == len(content["images"]):
            raise ValueError("two images share an id or a file name")
        # Roboflow lists the project itself as a class, above the real ones.
        used = {row.name for each in rows.values() for row in each}
        parents = [(names[x["id"]], plain_name(str(x.get("supercategory")))) for x in categories]
        groups = {parent for _, parent in parents if (parent, parent) not in parents} - used
        self.names = tuple(dict.fromkeys(x for _, x in sorted(names.items()) if x not in groups))

    def _image(self, name: str, folders: list[Path]) -> Path:
        places = (folder / each for each in (name, Path(name).name) for folder in folders)
        if (found := next((place for place in places if place.is_file()), None)) is None:
            raise DmcepError(
                f"{self.path} lists {name}, which is neither beside it nor in images/. Export the "
                "set with its images."
            )
        return found
