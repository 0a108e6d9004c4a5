#!/usr/bin/env bash
# Installs dmcep into FOLDER/venv as install.sh does on an offline JetPack 6, on emulated aarch64.
#
#   jetson/emulate.sh FOLDER
#
# It stands in for the Jetson's processor, Python, NumPy and OpenCV, and not for its GPU.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/install.sh"

libraries=/usr/aarch64-linux-gnu
if ! command -v qemu-aarch64-static >/dev/null || [[ ! -e $libraries/lib/libstdc++.so.6 ]]; then
    fail "This needs an emulator. Run: apt install qemu-user-static libstdc++6-arm64-cross"
fi
command -v micromamba >/dev/null || fail "This needs micromamba, for an aarch64 Python. Install it."
folder=$(realpath --canonicalize-missing "$1")
system=$folder/system venv=$folder/venv
choose_for_jetpack 6

if [[ ! -e $system/bin/emulated ]]; then
    micromamba create --quiet --yes --prefix "$system" --platform linux-aarch64 \
        --override-channels --channel conda-forge "python=$python"
    python3 -m pip install --target "$system/lib/python$python/site-packages" --no-deps \
        --platform manylinux2014_aarch64 --python-version "$python" --no-compile \
        --requirement "$project/tests/base/jetpack6.txt"
    # Started under this script's name, Python starts its children through it too. So the kernel
    # needs no handler for aarch64 programs.
    printf '#!/bin/sh\nexec qemu-aarch64-static -cpu neoverse-n1 -L %q -0 "%s" %q "$@"\n' \
        "$libraries" "\$0" "$system/bin/python$python" >"$system/bin/emulated"
    chmod +x "$system/bin/emulated"
fi
rm -rf "$venv" "$folder/wheels"
gather "$folder/wheels"
# Emulated, compiling every module takes minutes. Those that are used are compiled on import.
unset PYTHONDONTWRITEBYTECODE
export PIP_NO_COMPILE=0 # pip reads this option's value inverted.
install_package "$system/bin/emulated" "$folder/wheels"
