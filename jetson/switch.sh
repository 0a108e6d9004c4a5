#!/usr/bin/env bash
# Makes a bundle the service's model, with `dmcep switch` run as the service's user.
#
#   sudo jetson/switch.sh BUNDLE --config orin-nano
#   sudo jetson/switch.sh --back
#
# That user cannot read other people's home folders, so it is given a copy of each path.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/install.sh"

copies=$(mktemp -d)
trap 'rm -rf "$copies"' EXIT
arguments=()
for argument in "$@"; do
    if [[ -f $argument || -f $argument/manifest.json ]]; then
        copy=$copies/${#arguments[@]}-$(basename "$argument")
        cp --recursive --dereference -- "$argument" "$copy"
        argument=$copy
    elif [[ $argument == */* ]]; then
        fail "$argument is neither a bundle nor a settings file. Check the path."
    fi
    arguments+=("$argument")
done
chown --recursive dmcep "$copies" || fail "Run this with sudo, after jetson/install.sh."
as_service switch --models /var/lib/dmcep/models "${arguments[@]}"
