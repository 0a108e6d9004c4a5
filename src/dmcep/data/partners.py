"""Finds a folder's images, and for each the depth and label files of the same stem."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from dmcep.core.errors import DmcepError
from dmcep.core.log import log
from dmcep.data.named_boxes import is_labelme
from dmcep.data.sample import Sample, partner_folder
from dmcep.vision.images import (
    DEPTH_SUFFIXES,
    IMAGE_SUFFIXES,
    TIFF_SUFFIXES,
    files_by_stem,
    has_depth_page,
    names_in,
    unmarked,
)

_NO_IMAGES_IN = ("depth", "labels", "annotations", "__macosx")
_OTHER_PICTURES = re.compile(
    "3fr|apng|arw|avif|bin|cr[23]|dcm|dds|dib|dng|emf|eps|exr|fits?|gif|hdr|hei[cf]|hif|ico|j2[ck]|"
    "jp[2fx]|jx[lr]|mpo|nef|np[yz]|orf|pam|pcx|pef|pfm|psd|qoi|ra[fsw]|rgb|rw2|sgi|srw?|svg|tga|"
    "wdp|wmf|x[bp]m|xcf|yuv",
    re.IGNORECASE,
)
_READ_TYPES = "JPEG, PNG, BMP, TIFF, WebP or PGM"
_SNIFFED, _NAMED = 8, 5


def images_in(folder: Path, nested: bool = False) -> list[Path]:
    """Pictures of a type that is not read are counted and named in the log."""
    folders = list(image_folders(folder)) if nested else [folder]
    found = [path for each in folders for path in _images(each)]
    others = _naming([path for each in folders for path in passed_over(each)])
    if not found:
        remedy = others or "Check the path, and that files are in it."
        raise DmcepError(f"{folder} holds no images. {remedy}")
    if others:
        log.warning("warning: %s", others)
    return found


def passed_over(folder: Path) -> list[Path]:
    """The folder's pictures of a type that is not read, but for copies and depth of its images."""
    names = [x.rpartition(".") for x in names_in(folder) if not x.startswith(".")]
    others = [(stem, suffix) for stem, _, suffix in names if _OTHER_PICTURES.fullmatch(suffix)]
    read = files_by_stem(folder, IMAGE_SUFFIXES) if others else {}
    return sorted(folder / f"{x}.{y}" for x, y in others if not read.keys() & {x, unmarked(x)})


def unread_type(path: Path) -> str:
    return f"{path} is of a type that is not read. Save it as {_READ_TYPES}, or remove it."


def paired(images: Iterable[Path], depth_folder: Path | None = None) -> list[Sample]:
    tables = cache(lambda folder: (depth_files(folder, depth_folder), label_files(folder)))
    two_pages: dict[Path, bool] = {}
    samples = []
    for image in images:
        depth, label = (table.get(image.stem) for table in tables(image.parent))
        if not depth and image.suffix.lower() in TIFF_SUFFIXES:
            if (folder := image.parent) not in two_pages:  # Opening every file would be slow.
                two_pages[folder] = has_depth_page(image)
            depth = image if two_pages[folder] else None
        samples.append(Sample(image, depth, label))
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
    # A converter often leaves the XML or JSON beside the rows that it wrote.
    found = (
        _labelme_files(x) | files_by_stem(x, (".xml",)) | files_by_stem(x, (".txt",))
        for x in (*homes, images)
        if x
    )
    return next((files for files in found if files.keys() - {"classes"}), {})


def orphans(images: Path) -> list[Path]:
    """Depth and label files whose image is not in this folder."""
    stems = {path.stem for path in _images(images)} | {x.stem for x in passed_over(images)}
    depths, labels = depth_files(images), label_files(images)
    used = {table[stem] for table in (depths, labels) for stem in stems & table.keys()}
    # Beside the images lie other text files too, such as a README.
    own = [path for path in labels.values() if path.parent != images and path.stem != "classes"]
    return [path for path in dict.fromkeys([*depths.values(), *own]) if path not in used]


def _labelme_files(folder: Path) -> dict[str, Path]:
    """Other JSON lies beside images too, such as a camera's settings for each frame."""
    files = files_by_stem(folder, (".json",))
    return files if any(map(is_labelme, list(files.values())[:_SNIFFED])) else {}


def _naming(others: list[Path]) -> str:
    if len(others) < 2:
        return unread_type(others[0]) if others else ""
    named = ", ".join(map(str, others[:_NAMED])) + ", ..." * (len(others) > _NAMED)
    return (
        f"{len(others)} pictures are of a type that is not read: {named}. Save them as "
        f"{_READ_TYPES}. `dmcep check` lists them all."
    )


def image_folders(folder: Path) -> Iterator[Path]:
    yield folder
    for inner in sorted(folder.glob("[!.]*/")):
        if inner.is_dir() and inner.name.lower() not in _NO_IMAGES_IN:
            yield from image_folders(inner)


def _images(folder: Path) -> list[Path]:
    files = files_by_stem(folder, IMAGE_SUFFIXES)
    if (home := partner_folder(folder, "depth")) and home.is_dir():
        return list(files.values())
    return [path for x, path in files.items() if unmarked(x) == x or unmarked(x) not in files]
