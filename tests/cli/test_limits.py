"""What is too large, or comes from elsewhere, is refused. No command costs a user a file."""

import json
import resource
import shutil
import struct
import subprocess
import sys
import zlib

import numpy as np
import onnx
import pytest

from dmcep.core import files
from dmcep.core.errors import DmcepError
from dmcep.core.files import sha256
from dmcep.model.checkpoint import load_checkpoint, read_tensors, write_tensors
from dmcep.workflows.demo import CHECKPOINT


def sparse(path, megabytes):
    with path.open("wb") as file:
        file.truncate(megabytes * 10**6)


def giant_png(path):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 30000, 30000, 16, 2, 0, 0, 0))
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", zlib.compress(bytes(9)))
        + chunk(b"IEND", b"")
    )


def aliases(path):
    levels = (f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
    path.write_text("a0: &a0 [x]\n" + "".join(levels) + "names: *a11")


OVERSIZED = {
    "pixels": ("depth/val/000020.png", giant_png, "128 million"),
    "image file": ("images/val/000020.jpg", lambda x: sparse(x, 3000), "1100 MB"),
    "labels": ("labels/val/000020.txt", lambda x: sparse(x, 3000), "4 MB"),
    "YAML": ("data.yaml", lambda x: sparse(x, 3000), "1 MB"),
    "aliases": ("data.yaml", aliases, "aliases"),
    "nesting": (
        "data.yaml",
        lambda x: x.write_text("names: " + "[" * 2000 + "]" * 2000),
        "not valid YAML",
    ),
    "graph": ("bundle/cpu.onnx", lambda x: sparse(x, 3000), "2000 MB"),
    "manifest": ("bundle/manifest.json", lambda x: sparse(x, 3000), "200 MB"),
}


@pytest.mark.parametrize("kind", OVERSIZED)
def test_an_oversized_file_is_refused_under_a_memory_cap(kind, data_copy, lean_bundle):
    name, write, message = OVERSIZED[kind]
    bundle = shutil.copytree(lean_bundle, data_copy / "bundle")
    write(data_copy / name)
    options = "--data", data_copy, "--backend", "onnxruntime", "--threads", "1"
    child = subprocess.run(
        [sys.executable, "-m", "dmcep", "eval", bundle, *options],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)),
    )
    assert (child.returncode, len(child.stderr.splitlines())) == (2, 1)
    assert name in child.stderr
    assert message in child.stderr


def test_a_checkpoint_cannot_ask_for_more_than_it_holds(tmp_path):
    tensors, header = read_tensors(CHECKPOINT)
    header["layers"]["head.sides.0.0"] |= {"inputs": 10**6, "outputs": 10**6}
    write_tensors(tmp_path / "x.safetensors", tensors, header)
    with pytest.raises(DmcepError, match="do not fit"):
        load_checkpoint(tmp_path / "x.safetensors")


def rewritten(bundle, name, content):
    (bundle / name).write_bytes(content)
    manifest = json.loads((bundle / "manifest.json").read_bytes())
    manifest["files"][name] = sha256(content)
    (bundle / "manifest.json").write_text(json.dumps(manifest))


def test_a_bundle_reads_no_other_file_and_no_pickle(cli, lean_bundle, dataset, tmp_path):
    bundle, images = (
        shutil.copytree(lean_bundle, tmp_path / "bundle"),
        dataset.source.parent / "images/test",
    )
    graph = onnx.load(bundle / "cpu.onnx")
    onnx.external_data_helper.set_external_data(graph.graph.initializer[0], "private.bin")
    rewritten(bundle, "cpu.onnx", graph.SerializeToString())
    status, _, error = cli("detect", bundle, images)
    assert (status, "weights from another file" in error) == (2, True)

    rewritten(bundle, "cpu.onnx", (lean_bundle / "cpu.onnx").read_bytes())
    np.savez(tmp_path / "x.npz", image=np.array([{"a": 1}], object))
    rewritten(bundle, "selftest.npz", (tmp_path / "x.npz").read_bytes())
    status, _, error = cli("detect", bundle, images)
    assert (status, "selftest.npz cannot be used" in error) == (2, True)


def test_only_an_earlier_result_is_replaced(cli, lean_bundle, dataset, tmp_path):
    out, data = tmp_path / "out.json", ("--data", dataset.source, "--split", "test")
    baseline = "--baseline", tmp_path / "baseline.json", "--no-speed"
    for command in [
        ("doctor",),
        ("check", dataset.source),
        ("detect", lean_bundle, dataset.source.parent / "images/test"),
        ("gate", lean_bundle, *data, *baseline, "--update"),
        (
            "gate",
            lean_bundle,
            *data,
            *baseline,
            "--junit",
            tmp_path / "a.xml",
            "--summary",
            tmp_path / "a.md",
        ),
        (
            "gate",
            lean_bundle,
            *data,
            *baseline,
            "--junit",
            tmp_path / "a.xml",
            "--summary",
            tmp_path / "a.md",
        ),
        ("eval", lean_bundle, *data),
        ("doctor",),
    ]:
        assert cli(*command, "--json", out)[0] == 0
    out.write_text(json.dumps({"images": [], "categories": []}, indent=2))
    for path in (
        out,
        tmp_path / "baseline.json",
        shutil.copy(lean_bundle / "manifest.json", tmp_path / "m.json"),
    ):
        before = path.read_bytes()
        assert cli("doctor", "--json", path)[0] == 2
        assert path.read_bytes() == before


def test_ctrl_c_leaves_the_earlier_result_whole(cli, tmp_path, monkeypatch):
    command = "synth", "bscan", "--out", tmp_path / "set", "--count", 3
    cli(*command)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(files, "write_json", interrupt)
    assert cli(*command, "--seed", 1)[0] == 130
    assert [path.name for path in tmp_path.iterdir()] == ["set"]
    assert {path: path.read_bytes() for path in before} == before
