#!/usr/bin/env bash
# Installs dmcep and its service on a Jetson with JetPack 6.1 or later.
#
#   sudo jetson/install.sh                on a Jetson that reaches a package index
#   jetson/install.sh --gather 6 WHEELS   on a workstation: gather the wheels for JetPack 6 or 7
#   sudo jetson/install.sh WHEELS         on a Jetson that is offline
set -euo pipefail

project=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=/opt/dmcep
requirements=(--requirement "$project/jetson/requirements.txt")

fail() {
    echo "error: $1" >&2
    exit 2
}

choose_for_jetpack() {
    case $1 in
        6) python=3.10 glibc=35 requirements+=("cuda-bindings<13") ;;
        7) python=3.12 glibc=39 requirements+=("cuda-bindings>=13,<14") ;;
        *) fail "JetPack '$1' is not supported. Use 6 or 7." ;;
    esac
}

# gather WHEELS
gather() {
    local options=(--dest "$1" --only-binary :all: --python-version "$python")
    options+=(--platform manylinux2014_aarch64)
    for minor in $(seq 17 "$glibc"); do
        options+=(--platform "manylinux_2_${minor}_aarch64")
    done
    python3 -m pip download "${options[@]}" pip "${requirements[@]}"
    python3 -m pip wheel --wheel-dir "$1" --no-deps "$project"
}

check_jetson() {
    [[ -r /etc/nv_tegra_release ]] || fail "This is not a Jetson. Elsewhere, run: pip install ."
    [[ $EUID -eq 0 ]] || fail "This installs a service. Run it with sudo."
    case $(head -n 1 /etc/nv_tegra_release) in
        "# R36 "*) choose_for_jetpack 6 ;;
        "# R3"[89]" "* | "# R4"?" "*) choose_for_jetpack 7 ;;
        *) fail "This Jetson Linux is too old. Flash JetPack 6.1 or later." ;;
    esac
}

# install_package SYSTEM_PYTHON [WHEELS]
install_package() {
    umask 022 # The service's user must be able to read it, whatever root's umask is.
    "$1" -m venv --system-site-packages "$venv" ||
        fail "Python cannot make an environment. Run: apt install python3-venv"
    local pip=("$venv/bin/python" -m pip install) package=$project
    if [[ $# -gt 1 ]]; then
        pip+=(--no-index --find-links "$2")
        package=dmcep
    fi
    # Ubuntu 22.04's pip builds with the system's `packaging`, which is too old for this project.
    "${pip[@]}" --upgrade pip
    "${pip[@]}" "${requirements[@]}"
    # Ubuntu's own python3-opencv is 4.5 or 4.6, and lacks cv2.dnn.NMSBoxesBatched.
    "$venv/bin/python" -c 'import cv2; exit([*map(int, cv2.__version__.split(".")[:2])] < [4, 8])' ||
        fail "dmcep needs JetPack's OpenCV, 4.8 or later. Run: apt install nvidia-jetpack"
    "${pip[@]}" --no-deps --force-reinstall "$package"
}

install_service() {
    ln -sf "$venv/bin/dmcep" /usr/local/bin/dmcep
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

# Runs dmcep with the service's groups and engine cache, from a folder that its user can enter.
as_service() {
    (cd / && runuser --user dmcep -- "$venv/bin/dmcep" "$@")
}

main() {
    if [[ ${1-} == --gather ]]; then
        [[ $# -eq 3 ]] || fail "Give the JetPack version and a folder: --gather 6 wheels"
        choose_for_jetpack "$2"
        gather "$3"
    else
        [[ $# -eq 0 || -d $1 ]] || fail "$1 is not a folder of wheels. Make one with --gather."
        check_jetson
        install_package /usr/bin/python3 "$@"
        install_service
        as_service doctor ||
            fail "The service could not run. Fix what is marked NO above, and run this again."
        echo "Installed. Go on with $project/jetson/README.md."
    fi
}

# The other scripts here, and the tests, source this file for its functions.
if [[ ${BASH_SOURCE[0]} == "$0" ]]; then main "$@"; fi
