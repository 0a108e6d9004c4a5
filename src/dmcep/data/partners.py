"""Finds a folder's images, and for each the depth and label files of the same stem."""

from collections.abc import Iterable
from pathlib import Path

from dmcep.core.errors import DmcepError
from dmcep.core.images import DEPTH_SUFFIXES, IMAGE_SUFFIXES, files_by_stem, unmarked
from dmcep.data.sample import Sample, partner_folder

_NO_IMAGES_IN = ("depth", "labels", "annotations", "__macosx")


def images_in(folder: Path, nested: bool = False) -> list[Path]:
    found = _images(folder, nested)
    if not found:
        raise DmcepError(f"{folder} holds no images. Check the path, and that files are in it.")
    return found


def paired(images: Iterable[Path], depth_folder: Path | None = None) -> list[Sample]:
    tables: dict[Path, tuple[dict[str, Path], dict[str, Path]]] = {}
    samples = []
    for image in images:
        if (folder := image.parent) not in tables:
            tables[folder] = depth_files(folder, depth_folder), label_files(folder)
        samples.append(Sample(image, *(table.get(image.stem) for table in tables[folder])))
    return samples


def depth_files(images: Path, stated: Path | None = None) -> dict[str, Path]:
    """By the stem of their image. Beside it, a depth file must be marked, as in `x_depth.png`."""
    homes = partner_folder(images, "depth"), images.parent / "depth" / images.name, images / "depth"
    folder = stated or next((home for home in homes if home and home.is_dir()), images)
    files = files_by_stem(folder, DEPTH_SUFFIXES, marked_only=folder == images)
    # An exact stem wins, in case the images' own names end in the mark.
    return {unmarked(stem): path for stem, path in files.items()} | files


def label_files(images: Path) -> dict[str, Path]:
    homes = (partner_folder(images, kind) for kind in ("labels", "Annotations", "annotations"))
    # A converter often leaves the XML beside the rows that it wrote.
    found = (
        files_by_stem(x, (".xml",)) | files_by_stem(x, (".txt",)) for x in (*homes, images) if x
    )
    return next((files for files in found if files.keys() - {"classes"}), {})


def orphans(images: Path) -> list[Path]:
    """Depth and label files whose image is not in this folder."""
    stems = {path.stem for path in _images(images, nested=False)}
    depths, labels = depth_files(images), label_files(images)
    used = {table[stem] for table in (depths, labels) for stem in stems & table.keys()}
    # Beside the images lie other text files too, such as a README.
    own = [path for path in labels.values() if path.parent != images and path.stem != "classes"]
    return [path for path in dict.fromkeys([*depths.values(), *own]) if path not in used]


def _images(folder: Path, nested: bool) -> list[Path]:
    files = files_by_stem(folder, IMAGE_SUFFIXES)
    beside = not (home := partner_folder(folder, "depth")) or not home.is_dir()
    depths = {
        stem for stem in files if beside and unmarked(stem) != stem and unmarked(stem) in files
    }
    found = [path for stem, path in files.items() if stem not in depths]
    for inner in sorted(folder.glob("[!.]*/")) if nested else ():
        if inner.is_dir() and inner.name.lower() not in _NO_IMAGES_IN:
            found += _images(inner, nested)
    return found
