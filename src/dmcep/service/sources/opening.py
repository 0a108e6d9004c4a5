"""Opens what `--source` names."""

import re
import runpy
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2

from dmcep.core.errors import DmcepError
from dmcep.service.frames import Shot, Source
from dmcep.service.settings import GSTREAMER, SourceSettings
from dmcep.service.sources.camera import CameraSource
from dmcep.service.sources.folder import FolderSource, file_stamp
from dmcep.vision.spec import Stream

_CAMERA_CLASS = re.compile(r"(.+\.py):(\w+)")


def is_live(source: str) -> bool:
    return source.startswith(GSTREAMER) or bool(_CAMERA_CLASS.fullmatch(source))


def open_source(source: str, with_depth: bool, follow: bool, settings: SourceSettings) -> Source:
    """A folder, a video file, `gst:PIPELINE`, or `FILE.py:CLASS`."""
    if camera := _CAMERA_CLASS.fullmatch(source):
        return CameraSource(
            [_camera(Path(camera[1]), camera[2], settings)], with_depth, True, settings
        )
    live = source.startswith(GSTREAMER)
    if not live and not Path(source).is_file():
        return FolderSource(Path(source), with_depth, follow, settings)
    feeds = [_video(source, "image", live)]
    if with_depth:
        if not settings.depth_video:
            raise DmcepError(
                f"{source} gives only images, and this model needs depth too. Set "
                "`source.depth_video` in the --config file."
            )
        feeds.append(_video(settings.depth_video, "depth", live))
    return CameraSource(feeds, with_depth, live, settings, "" if live else file_stamp(Path(source)))


def _camera(path: Path, name: str, settings: SourceSettings) -> Iterable[Shot]:
    try:
        return runpy.run_path(str(path))[name](**settings.options)  # type: ignore[no-any-return]
    except Exception as error:
        raise DmcepError(
            f"{name} in {path} does not start ({error!r}). Check the class and `source.options`."
        ) from error


def _video(source: str, stream: Stream, live: bool) -> Iterator[Shot]:
    api = cv2.CAP_GSTREAMER if live else cv2.CAP_FFMPEG
    if not cv2.videoio_registry.hasBackend(api):
        raise DmcepError(
            f"This OpenCV was built without {'GStreamer' if live else 'FFmpeg'}. On a Jetson use "
            "JetPack's, as jetson/install.sh does."
        )
    # Left alone, OpenCV would cut 16-bit depth to three channels of 8 bits.
    untouched = [cv2.CAP_PROP_CONVERT_RGB, 0] * (stream == "depth" and not live)
    capture = cv2.VideoCapture(source.removeprefix(GSTREAMER), api, untouched)
    if not capture.isOpened():
        raise DmcepError(f"{source} cannot be opened as a video. Check the file or the pipeline.")

    def shots() -> Iterator[Shot]:
        stated, count = capture.get(cv2.CAP_PROP_FRAME_COUNT), 0
        while capture.grab():
            count += 1
            # Two pipelines share no clock but ours.
            time_s = time.time() if live else capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            came, pixels = capture.retrieve()
            if live and not came:  # With GStreamer, grab() is true also when it has timed out.
                raise DmcepError(f"{source} has stopped giving frames")
            yield Shot(stream, pixels, time_s=time_s)
        if not live and count < stated - 1:
            raise DmcepError(
                f"{source} breaks off at frame {count} of {stated:.0f}. Copy it again."
            )

    return shots()
