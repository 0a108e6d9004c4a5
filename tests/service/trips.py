"""The service with a detector that reads the truth from the pixels, so that trips are quick."""

import json
import os
import shutil
import sqlite3
import threading
import zlib
from contextlib import closing
from dataclasses import asdict

import numpy as np

from dmcep import Shot
from dmcep.service.evidence import Evidence
from dmcep.service.frames import MissedError, Outcome, Sighting
from dmcep.service.ledger import Ledger
from dmcep.service.loop import serve
from dmcep.service.position.track import read_track
from dmcep.service.recorder import Recorder
from dmcep.service.settings import PositionSettings, RunSettings, SourceSettings
from dmcep.service.sources.camera import CameraSource
from dmcep.service.sources.folder import FolderSource
from dmcep.service.store import FILE, Store, reading
from dmcep.service.thumbnails import thumbnail

START_M, EPOCH_S = 100, 1_800_000_000


def picture(metre, stream="image", exposure=0):
    """The metre of track that a frame shows is written in its first pixel."""
    pixels = np.random.default_rng([metre, stream == "image"]).integers(0, 250, (16, 16), np.uint8)
    pixels += np.random.default_rng(exposure).integers(0, 3, pixels.shape, np.uint8)
    pixels[0, 0] = metre
    return pixels


def detect(frame, previous, _):
    """Every metre has one defect, whose class is its number."""
    try:
        image, depth = frame.load()
    except MissedError as error:
        return Outcome(frame.name, frame.time_s, error.status, str(error))
    assert image[0, 0] == depth[0, 0], "The streams of two frames were paired."
    return Outcome(
        *(frame.name, frame.time_s, "inspected", "", frame.stamp()),
        signatures=(zlib.crc32(image), zlib.crc32(depth)),
        thumbnail=thumbnail(image),
        sightings=(Sighting(str(image[0, 0]), 1, (0.4, 0.4, 0.6, 0.6), "kept"),),
        health={"previous": previous and previous.name},
    )


class Trip:
    """Frames are 1 m long and 1 m apart."""

    def __init__(self, folder, log=False, **source):
        self.source, self.out, self.log = folder / "source", folder / "run", folder / "log.csv"
        position = PositionSettings(START_M, metres_per_frame=1)
        if log:
            position = PositionSettings(START_M, log=str(self.log), frame_length_m=1)
        self.settings = RunSettings(SourceSettings(**{"queue": 999} | source), position)
        self.out.mkdir(parents=True)
        self.clock_s, self.stop = EPOCH_S, threading.Event()
        self.empty()

    def empty(self):
        shutil.rmtree(self.source, ignore_errors=True)
        for folder in "images", "depth":
            (self.source / folder).mkdir(parents=True)

    def put(self, name, metre, streams=("image", "depth"), exposure=0):
        self.clock_s += 1 / 25
        for stream in streams:
            path = self.source / ("images" if stream == "image" else "depth") / f"{name}.npy"
            np.save(path, picture(metre, stream, exposure))
            os.utime(path, (self.clock_s - 10**8,) * 2)

    def fill(self, names, metres=None):
        for index, (name, metre) in enumerate(zip(names, metres or range(999), strict=False)):
            self.put(name, metre, exposure=index)
        return self

    def write_log(self, header, rows):
        self.log.write_text("".join(f"{','.join(map(str, x))}\n" for x in [[header], *rows]))
        return self

    def camera(self, shots):
        """`shots` are of stream, metre, id, and perhaps time."""
        feed = [Shot(stream, picture(metre, stream), *rest) for stream, metre, *rest in shots]
        return CameraSource([feed], True, True, self.settings.source)

    def run(self, source=None, follow=False, kill=None, inspect=detect):
        """`kill` is the record after which the last commit falls. Nothing later survives."""
        source = source or FolderSource(self.source, True, follow, self.settings.source)
        facts = dict.fromkeys(("source", "bundle", "backend", "device"), "")
        with closing((store := Store(self.out)).db), closing(sqlite3.connect(":memory:")) as saved:
            store.db.execute("PRAGMA synchronous = OFF")
            store.begin_session(facts | {"settings": json.dumps(asdict(self.settings))})
            left = [kill]

            class Killed(Recorder):
                def record(self, *record):
                    if left[0] == 0:
                        store.commit()
                        store.db.backup(saved)
                    left[0] = None if left[0] is None else left[0] - 1
                    super().record(*record)

            ledger, evidence = Ledger(store, source.live), Evidence(self.out, 0)
            serve(source, inspect, Killed(ledger, evidence, self.settings, follow), self.stop)
            if kill is not None and left[0] < 0:
                saved.backup(store.db)
        return self.read()

    def read(self):
        if not (self.out / FILE).exists():
            return self
        with reading(self.out) as db:
            track = read_track(db, self.out, None)
            seen = {row[0]: int(row[1]) for row in db.execute("SELECT frame, name FROM sightings")}
        self.frames, self.alarms = track.frames, " ".join(x.message for x in track.alarms)
        self.statuses = [row["fate"] for row in self.frames]
        self.gaps = track.gaps(
            [None if status == "inspected" else status for status in self.statuses]
        )
        self.spans = [(gap.from_m, gap.to_m) for gap in self.gaps]
        places = zip(
            self.frames, (track.places.chainage_m - START_M).round(2).tolist(), strict=True
        )
        self.found = [(seen[row["id"]], at) for row, at in places if row["id"] in seen]
        self.placed = sorted(metre for metre, at in self.found if at == at)
        assert all(abs(at - metre) < 0.1 for metre, at in self.found if at == at), self.found
        assert self.alarms or len(self.placed) == len(self.found)
        return self
