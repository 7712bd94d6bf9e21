#!/usr/bin/env bash
# Usage: demo.sh BINARY_DIR [FILE...]
#
# Counts the words of the files, or of the manual, on a master and three workers under TLS.
# Kills a worker in the middle of a file, and checks the total. Only the counts go to stdout.

set -euo pipefail
export LC_ALL=C

if (($# == 0)) || [[ ${2-$1} == -h || ${2-$1} == --help ]]; then
    sed -nE '2,/^$/s/^# ?//p' "$0"
    exit $(($# == 0 ? 2 : 0))
fi
cluster=$1/cluster
shift
if (($# == 0)); then
    cluster=$(realpath "$cluster")
    cd "$(dirname "$0")/../../.."
    set -- docs/*.md
fi

logs=$(mktemp -d)
clean_up() {
    trap '' INT TERM HUP
    # shellcheck disable=SC2046
    kill -KILL $(jobs -p) || true
    wait
    rm -rf "$logs"
}
trap 'clean_up 2>/dev/null' EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP PIPE

say() {
    echo "demo: $*" >&2
}

declare -A pid
# start NAME ARGUMENT...
start() {
    : >"$logs/$1"
    "$cluster" "${@:2}" >>"$logs/$1" 2>&1 <&0 &
    pid[$1]=$!
}

# await NAME PATTERN: prints the first line of that process's log that matches.
await() {
    local name deadline=$((SECONDS + 60))
    until grep -am1 -- "$2" "$logs/$1"; do
        for name in "${!pid[@]}"; do
            kill -0 "${pid[$name]}" 2>/dev/null || fail "$name" "the $name has ended"
        done
        ((SECONDS < deadline)) || fail "$1" "the $1 never said \"$2\""
        sleep 0.02
    done
}

fail() {
    cat "$logs/$1" >&2
    say "$2"
    exit 1
}

CLUSTER_SECRET=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export CLUSTER_SECRET

start master master --port 0
url=$(await master '^missive://')
say "the master listens at $url, under TLS"

# The only worker so far, so it is sure to get a file; and it lingers, so it is sure to hold it.
start victim worker --master "$url" --pause 3600
start client count --master "$url" -- "$@"
held=$(await victim '^counting')
say "worker 1 is $held"

start second-worker worker --master "$url"
start third-worker worker --master "$url"
await second-worker 'has registered' >/dev/null
await third-worker 'has registered' >/dev/null
say "workers 2 and 3 have registered; killing worker 1"

# From here on these two are meant to end.
victim=${pid[victim]} client=${pid[client]}
unset 'pid[victim]' 'pid[client]'
{ kill -KILL "$victim" && wait "$victim"; } 2>/dev/null || true
moved=$(await master '^rescheduling')
say "the master is $moved"

wait "$client" || fail client "the count has failed"
cat "$logs/client"

# One word to a line, without a byte order mark. Not wc: its versions disagree on non-ASCII words.
expected=$(for file; do
    tr -s '[:space:]' '\n' <"$file" | sed $'1s/^\xef\xbb\xbf//'
    echo
done | grep -acv '^$' || true)
read -r total _ < <(tail -n 1 "$logs/client")
((total == expected)) || fail master "the total should be $expected"
say "the total is right"
