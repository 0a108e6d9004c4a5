#!/usr/bin/env bash
# Installs dmcep and its service on a Jetson with JetPack 6.1 or later.
#
#   sudo jetson/install.sh                on a Jetson that reaches a package index
#   jetson/install.sh --gather 6 WHEELS   on a workstation: gather the wheels for JetPack 6 or 7
#   sudo jetson/install.sh WHEELS         on a Jetson that is offline
set -euo pipefail

project=$(cd "$(dirname "$0")/.." && pwd)
venv=/opt/dmcep
free=(inotify-simple "isal>=1.7" "pillow>=11.1" pyyaml "rich>=13" "typer>=0.16")
# These come without their dependencies: JetPack's OpenCV needs a NumPy below 2.
bound=("onnxruntime>=1.20" "pycocotools>=2.0.10")

fail() {
    echo "error: $1" >&2
    exit 2
}

choose_for_jetpack() {
    case $1 in
        6) python=3.10 glibc=35 free+=("cuda-bindings<13" "numpy>=1.24,<2") ;;
        7) python=3.12 glibc=39 free+=("cuda-bindings>=13") ;;
        *) fail "JetPack '$1' is not supported. Use 6 or 7." ;;
    esac
}

gather() {
    choose_for_jetpack "$1"
    local options=(--dest "$2" --only-binary :all: --python-version "$python")
    options+=(--platform manylinux2014_aarch64)
    for minor in $(seq 17 "$glibc"); do
        options+=(--platform "manylinux_2_${minor}_aarch64")
    done
    python3 -m pip download "${options[@]}" pip "${free[@]}"
    python3 -m pip download "${options[@]}" --no-deps "${bound[@]}"
    python3 -m pip wheel --wheel-dir "$2" --no-deps "$project"
}

install_package() {
    [[ -r /etc/nv_tegra_release ]] || fail "This is not a Jetson. Elsewhere, run: pip install ."
    [[ $EUID -eq 0 ]] || fail "This installs a service. Run it with sudo."
    case $(head -n 1 /etc/nv_tegra_release) in
        "# R36 "*) choose_for_jetpack 6 ;;
        "# R3"[89]" "* | "# R4"?" "*) choose_for_jetpack 7 ;;
        *) fail "This Jetson Linux is too old. Flash JetPack 6.1 or later." ;;
    esac
    /usr/bin/python3 -m venv --system-site-packages "$venv" ||
        fail "Python cannot make an environment. Run: apt install python3-venv"
    local pip=("$venv/bin/pip" install) package=$project
    if [[ $# -gt 0 ]]; then
        pip+=(--no-index --find-links "$1")
        package=dmcep
    fi
    "${pip[@]}" "${free[@]}"
    "${pip[@]}" --no-deps "${bound[@]}"
    "${pip[@]}" --no-deps --force-reinstall "$package"
    "$venv/bin/python" -c "import cv2, numpy, tensorrt" ||
        fail "JetPack's Python packages are missing. Run: apt install nvidia-jetpack python3-numpy"
    ln -sf "$venv/bin/dmcep" /usr/local/bin/dmcep
}

install_service() {
    id dmcep &>/dev/null || useradd --system --home-dir /var/lib/dmcep --shell /bin/false dmcep
    for group in video render; do
        if getent group "$group" >/dev/null; then usermod --append --groups "$group" dmcep; fi
    done
    install -d -o dmcep -g dmcep /var/lib/dmcep
    install -d /etc/dmcep
    # Settings that are already there are the operator's.
    [[ -e /etc/dmcep/run.yaml ]] || install -m 644 "$project/runtime/car.yaml" /etc/dmcep/run.yaml
    [[ -e /etc/dmcep/dmcep.env ]] || install -m 644 "$project/jetson/dmcep.env" /etc/dmcep/
    install -m 644 "$project/jetson/dmcep.service" /etc/systemd/system/
    systemctl daemon-reload
}

if [[ ${1-} == --gather ]]; then
    [[ $# -eq 3 ]] || fail "Give the JetPack version and a folder: --gather 6 wheels"
    gather "$2" "$3"
else
    [[ $# -eq 0 || -d $1 ]] || fail "$1 is not a folder of wheels. Make one with --gather."
    install_package "$@"
    install_service
    "$venv/bin/dmcep" doctor
    echo "Installed. Go on with $project/jetson/README.md."
fi
