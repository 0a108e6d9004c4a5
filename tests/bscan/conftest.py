import numpy as np
import pytest

from dmcep.data.dataset import open_dataset
from dmcep.data.synth import bscan
from dmcep.data.synth.write import write_bscan_set
from dmcep.vision.instrument import PACKAGED, load_instrument
from dmcep.workflows.demo import BSCAN_CHECKPOINT


@pytest.fixture(scope="session")
def instrument():
    return load_instrument(PACKAGED)


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets") / "bscan"
    write_bscan_set(folder, {"train": 24, "val": 40, "test": 60}, seed=404)
    return open_dataset(folder)


@pytest.fixture(scope="session")
def bscan_bundle(scans, tmp_path_factory, export_int8):
    out = tmp_path_factory.mktemp("bundles") / "bscan"
    export_int8(BSCAN_CHECKPOINT, out, scans)
    return out


@pytest.fixture(scope="session")
def render(instrument):
    return lambda seed, images=1: bscan.render(
        instrument, images * instrument.width, np.random.default_rng(seed)
    )
