"""The install scripts, with stand-ins for the programs that they call."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomllib
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
JETSON = ROOT / "jetson"
UNIT = (JETSON / "dmcep.service").read_text()


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)


def bash(script, folder):
    env = os.environ | {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}
    command = "bash", "-c", script
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def test_the_scripts_pass_shellcheck():
    shellcheck = Path(sys.executable).with_name("shellcheck")
    subprocess.run([shellcheck, *JETSON.glob("*.sh"), ROOT / ".ci/run"], check=True)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_unit_passes_systemds_check(tmp_path):
    (unit := tmp_path / "dmcep.service").write_text(UNIT.replace("/opt/dmcep/", f"{sys.prefix}/"))
    check = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert check.returncode == 0
    assert "dmcep.service" not in check.stderr


def test_the_service_shares_tmp_with_the_camera_daemon():
    settings = dict(line.split("=", 1) for line in UNIT.splitlines() if "=" in line)
    assert not {"PrivateTmp", "DynamicUser"} & settings.keys()
    assert "/tmp" in settings["ReadWritePaths"].split()


def test_the_requirements_are_the_base_dependencies_but_for_jetpacks_own():
    def bounds(lines):
        return {each.name: {*map(str, each.specifier)} for each in map(Requirement, lines)}

    base = bounds(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    lines = (x.partition("#")[0] for x in (JETSON / "requirements.txt").read_text().splitlines())
    assert base.pop("opencv-python-headless") == {">=4.8"}
    assert bounds(filter(None, lines)) == base | {"numpy": base["numpy"] | {"<2"}}


@pytest.mark.parametrize(
    ("opencv", "accepted"), [("4.6.0", 0), (None, 0), ("4.8.0", 1), ("4.10.0-dev", 1), ("5.0.0", 1)]
)
def test_pip_is_upgraded_first_and_an_old_opencv_stops_the_install(tmp_path, opencv, accepted):
    (tmp_path / "cv2.py").write_text(f"__version__ = '{opencv}'" if opencv else "import absent")
    program(
        tmp_path / "venv/bin/python",
        f'if [[ $1 == -m ]]; then echo "$*"; else exec "{sys.executable}" "$@"; fi',
    )
    done = bash(
        f'source "{JETSON}/install.sh"; venv=venv; choose_for_jetpack 6; install_package true',
        tmp_path,
    )
    calls = done.stdout.splitlines()
    assert calls[0] == "-m pip install --upgrade pip"
    assert calls[1].endswith("requirements.txt cuda-bindings<13")
    assert (done.returncode, len(calls)) == ((0, 3) if accepted else (2, 2))
    assert accepted or "OpenCV, 4.8 or later" in done.stderr


@pytest.mark.parametrize("doctor", [0, 1])
def test_the_install_fails_unless_doctor_passes_as_the_services_user(tmp_path, doctor):
    program(tmp_path / "bin/runuser", f'echo "$PWD $*"; exit {doctor}')
    skipped = "".join(
        f"{x}() {{ :; }}; " for x in ("check_jetson", "install_package", "install_service")
    )
    done = bash(f'source "{JETSON}/install.sh"; {skipped} main', tmp_path)
    assert done.stdout.startswith("/ --user dmcep -- /opt/dmcep/bin/dmcep doctor\n")
    assert (done.returncode, "Installed" in done.stdout) == ((2, False) if doctor else (0, True))


def test_switch_gives_the_services_user_a_copy_of_a_bundle_in_a_private_home(tmp_path):
    shutil.copytree(ROOT / "tests/formats/2/bundle", tmp_path / "my bundle")
    program(tmp_path / "bin/chown", 'echo "$*"')
    program(tmp_path / "bin/runuser", 'shift 7; printf "%s\\n" "$@"; cp -r "$1" "$OLDPWD/seen"')
    done = bash(f'"{JETSON}/switch.sh" "my bundle/" --config orin-nano', tmp_path)
    owned, copy, *options = done.stdout.splitlines()
    assert (done.returncode, options) == (0, ["--config", "orin-nano"])
    assert owned == f"--recursive dmcep {Path(copy).parent}"
    assert (tmp_path / "seen/manifest.json").exists()
    assert not Path(copy).exists()
    assert "neither a bundle" in bash(f'"{JETSON}/switch.sh" runs/typo', tmp_path).stderr


@pytest.mark.parametrize(("found", "remade"), [("3.14", False), ("3.15", True), (None, True)])
def test_make_replaces_only_an_environment_of_another_python(tmp_path, found, remade):
    for name in "Makefile", "pyproject.toml":
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / ".python-version").write_text("3.14\n")
    program(tmp_path / ".venv/bin/python", f"echo {found}" if found else "exit 127")
    for name in "pyvenv.cfg", "demo-installed":
        (tmp_path / ".venv" / name).touch()
    program(tmp_path / "bin/uv", "exit 1")
    make = "env -u PYTHON -u MAKEFLAGS make"
    planned = bash(f"{make} --dry-run demo", tmp_path).stdout
    assert ('--python "3.14" .venv' in planned, "pip install" in planned) == (remade, remade)
    if remade:
        assert "Python 3.14 was not found" in bash(f"{make} demo", tmp_path).stderr
    assert "does not run" in bash(f"{make} demo PYTHON=absent", tmp_path).stderr
