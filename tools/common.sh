# What ./dev and the scripts behind it share: installing packages, configuring and testing.
# shellcheck shell=bash

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
builds=${BUILD_DIR:-$root/build}
[[ $builds == /* ]] || builds=$PWD/$builds
export JOBS=${JOBS:-$(getconf _NPROCESSORS_ONLN)}
export NINJA=$root/tools/ninja-with-jobs

die() {
    echo "dev: $*" >&2
    exit 2
}

# Prints the comment that opens the running script.
usage() {
    sed -nE '2,/^$/s/^# ?//p' "$0"
}

# need PACKAGE...: those, and the ones that every build needs.
need() {
    local package missing=() as_root=()
    set -- g++ meson ninja-build pkg-config libasio-dev libcereal-dev libssl-dev "$@"
    if ! command -v apt-get >/dev/null; then
        echo "dev: this needs what Debian calls: $*" >&2
        return
    fi
    for package; do
        [[ $(dpkg-query -Wf '${Status}' "$package" 2>/dev/null) == *' ok installed'* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "dev: installing ${missing[*]}" >&2
    ((EUID == 0)) || as_root=(sudo)
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    "${apt[@]}" update >&2 || true # one dead source need not stop the others
    "${apt[@]}" install --no-install-recommends --no-remove "${missing[@]}" >&2 ||
        die "could not install ${missing[*]}"
}

# configure NAME OPTION...: sets $build. It always configures afresh, which is how new test files
# and newly installed packages are noticed; nothing is recompiled for that.
configure() {
    local again=() output
    build=$builds/$1
    shift
    [[ ! -f $build/build.ninja ]] || again=(--reconfigure)
    output=$(meson setup "${again[@]}" "$build" "$root" -Ddebug=false -Doptimization=0 "$@" 2>&1) ||
        die "Meson failed:"$'\n'"$output"
}

# programs PATTERN: the programs of $build whose path matches.
programs() {
    ninja -C "$build" -t targets rule cpp_LINKER | grep -E "$1" || die "no program matches $1"
}

# run_tests ARGUMENT...: builds and runs the tests of $build that `meson test` selects.
# $log_name keeps the log apart from that of another run in the same build.
run_tests() {
    local status=0 log=$build/meson-logs/${log_name:-testlog}.json
    rm -f "$log"
    # By default Meson has malloc fill what it hands out, which would spoil the tests of memory use.
    MALLOC_PERTURB_=0 meson test -C "$build" --num-processes "$JOBS" --print-errorlogs \
        --logbase "${log_name:-testlog}" "$@" || status=1
    python3 "$root/tools/count_tests.py" "$status" "$log"
}
