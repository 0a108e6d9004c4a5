"""What a data set consists of: from its data.yaml, or else from how its exporter lays it out."""

import re
from collections import defaultdict
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from dmcep.core.config import LARGEST_JSON_MB, parse, read_yaml, suggestion
from dmcep.core.errors import DmcepError
from dmcep.core.files import read_limited
from dmcep.data.labels import read_lines
from dmcep.vision.instrument import Instrument, load_instrument
from dmcep.vision.spec import Sensor

UNLABELLED = "unlabelled"
_SPLITS = {"valid": "val", "validation": "val", "unlabeled": UNLABELLED}
_SPLITS |= {name: name for name in ("train", "val", "test", UNLABELLED)}
_SENSOR_KEYS = tuple(field.name for field in fields(Sensor))
_KEYS = (*_SPLITS, *_SENSOR_KEYS, "names", "path", "synthetic", "instrument", "kpt_shape")
_OTHERS_KEYS = r"name|kpt_(names|oks_sigmas)|depth_(scale|files?)|image_(size|sets?|dirs?|lists?)|"
_OTHERS_KEYS += r"minival|trainval|(train|val|test)[\d_]\w*"
"""Other tools' keys are passed over. These would look like misspellings of ours."""
_NAME_FILES = ("classes.txt", "*.names", "labelmap.txt", "*/classes.txt", "*/*/classes.txt")


@dataclass(frozen=True)
class Description:
    source: Path
    entries: dict[str, list[Path]]
    """By split: folders of images, text files that list them, or COCO files."""
    names: tuple[str, ...] = ()
    synthetic: bool = False
    instrument: Instrument | None = None
    sensor: Sensor = Sensor()
    """As far as data.yaml states it."""
    keypoint_values: int | None = None
    """How many numbers follow the box in a row, if data.yaml says."""


def describe(path: Path) -> Description:
    if path.is_dir():
        stated = [path / name for name in ("data.yaml", "data.yml", "dataset.yaml")]
        path = next((each for each in stated if each.is_file()), path)
    if path.is_dir():
        return Description(path, _laid_out(path), _listed_names(path))
    if not path.is_file():
        raise DmcepError(f"{path} does not exist. Give a data.yaml, or a data set's folder.")
    return Description(path, {"train": [path]}) if path.suffix == ".json" else _stated(path)


def moved(home: Path, entry: str) -> Path | None:
    """What is left of a path that was written on another machine, if that is under `home`."""
    parts = Path(entry).parts
    tails = (home.joinpath(*parts[start:]) for start in range(1, len(parts)))
    return next((tail for tail in tails if tail.exists()), None)


def _stated(source: Path) -> Description:
    written = {key.lower(): value for key, value in read_yaml(source, as_text=True).items()}
    content = {key: x for key, x in written.items() if x not in ("", "null", "~", [])}
    for key in sorted(content.keys() - set(_KEYS)):
        remedy = suggestion(key, _KEYS, likeness=0.74)
        if remedy and not re.fullmatch(_OTHERS_KEYS, key):
            raise DmcepError(f"{source}: `{key}` is not a setting. {remedy}")
    entries: dict[str, list[Path]] = {}
    for key, split in _SPLITS.items():
        listed = content.get(key, [])
        for entry in listed if isinstance(listed, list) else [listed]:
            place = _place(source.parent, str(content.get("path", "")), str(entry))
            entries[split] = list(dict.fromkeys([*entries.get(split, []), place]))
    if not entries.keys() - {UNLABELLED}:
        entries |= _laid_out(source.parent)
    names = _names(content["names"], source) if "names" in content else _listed_names(source.parent)
    if names and content.get("nc", str(len(names))) != str(len(names)):
        raise DmcepError(f"{source} lists {len(names)} names, but `nc` differs. Correct one.")
    profile = content.get("instrument")
    instrument = load_instrument(str(profile), source.parent) if profile else None
    synthetic = str(content.get("synthetic")).lower() in ("true", "yes")
    keypoint_values = _keypoint_values(content.get("kpt_shape"), source)
    sensor = stated_sensor(source) if written.keys() & _SENSOR_KEYS else Sensor()
    return Description(source, entries, names, synthetic, instrument, sensor, keypoint_values)


def stated_sensor(source: Path) -> Sensor:
    stated = {str(key).lower(): value for key, value in read_yaml(source).items()}
    if not stated.keys() & _SENSOR_KEYS:
        raise DmcepError(f"{source} states no sensor. Write any of: {', '.join(_SENSOR_KEYS)}.")
    if not isinstance(stated.get("depth_holes"), list | None):
        stated["depth_holes"] = [stated["depth_holes"]]
    return parse(Sensor, {key: stated.get(key) for key in _SENSOR_KEYS}, source)


def _keypoint_values(shape: Any, source: Path) -> int | None:
    if shape is None:
        return None
    found = re.fullmatch(r"(\d{1,4}) ([23])", " ".join(map(str, shape)))
    if not found or not isinstance(shape, list):
        raise DmcepError(
            f"{source}: `kpt_shape` is not a count of keypoints and 2 or 3 values for each. Write "
            "it like `kpt_shape: [4, 3]`."
        )
    return int(found[1]) * int(found[2])


def _place(home: Path, root: str, entry: str) -> Path:
    """A set that was moved keeps a stale `path`, and Roboflow writes one `../` too many."""
    root, entry = root.replace("\\", "/"), entry.replace("\\", "/")
    # Beside the file comes first: a copy must not go on reading the set that it was copied from.
    places = home / entry.removeprefix("../"), home / entry, home / root / entry
    found = next((place for place in places if place.exists()), None)
    stale = re.match(r"/|\w:", rooted := str(Path(root, entry)))
    return found or (stale and moved(home, rooted)) or home / entry


def _names(entry: Any, source: Path) -> tuple[str, ...]:
    if isinstance(entry, dict) and set(entry) == set(map(str, range(len(entry)))):
        entry = [entry[str(index)] for index in range(len(entry))]
    texts = isinstance(entry, list) and all(isinstance(name, str) for name in entry)
    if not texts or len(set(entry)) < len(entry):
        raise DmcepError(
            f"{source} needs `names`, with each class once. Write a list such as "
            "`names: [fastener, nut_miss]`, or a map numbered from 0."
        )
    return tuple(entry)


def _listed_names(home: Path) -> tuple[str, ...]:
    for path in (path for pattern in _NAME_FILES for path in sorted(home.glob(pattern))):
        if not path.name.startswith("."):
            names = [line for _, line in read_lines(path)]
            if path.name == "labelmap.txt":  # CVAT's: a header, and `name:colour::` for each class.
                names = [x.split(":")[0] for x in names if not x.startswith(("#", "background:"))]
            return _names(names, path)
    return ()


def _laid_out(home: Path) -> dict[str, list[Path]]:
    """Frames that belong to no split come as `train`."""
    for patterns in ("[aA]nnotations/instances_*.json",), ("*.json", "*/*.json"):
        found = (path for pattern in patterns for path in sorted(home.glob(pattern)))
        if coco := [path for path in found if _is_coco(path)]:
            titles = {x: f"{x.stem} {x.parent.name * (x.parent != home)}" for x in coco}
            return _by_split(titles) or {"train": coco}
    for pattern in "ImageSets/Main/*.txt", "images/*", "*":
        found = (path for path in sorted(home.glob(pattern)) if path.is_dir() or "Main" in pattern)
        plain = {x: x.stem for x in found if re.fullmatch(r"(obj_)?[a-zA-Z]+(\d*|_data)", x.stem)}
        if entries := _by_split(plain):
            return {k: [_images_of(path) for path in paths] for k, paths in entries.items()}
    return {"train": [_images_of(home)]}


def _by_split(titles: dict[Path, str]) -> dict[str, list[Path]]:
    entries = defaultdict(list)
    for path, title in titles.items():
        words = re.findall("[a-z]+", title.lower())
        if split := next((_SPLITS[word] for word in words if word in _SPLITS), None):
            entries[split].append(path)
    return dict(entries)


def _images_of(path: Path) -> Path:
    return next((path / x for x in ("images", "JPEGImages") if (path / x).is_dir()), path)


def _is_coco(path: Path) -> bool:
    content = b"" if path.name.startswith(".") else read_limited(path, LARGEST_JSON_MB)
    return b'"categories"' in content and b'"images"' in content
