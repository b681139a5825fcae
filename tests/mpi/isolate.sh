#!/usr/bin/env bash
# Usage: isolate.sh COMMAND [ARG...]
#
# Runs COMMAND as the first process of new network, mount and PID namespaces, with the loopback
# interface up and an empty /dev/shm. Then it lists what COMMAND has left there and in TMPDIR.
set -euo pipefail

if (($$ != 1)); then
    # With --pdeathsig and --kill-child, every process of the job dies when the runner does.
    exec setpriv --pdeathsig KILL unshare --net --pid --fork --mount-proc --kill-child "$0" "$@"
fi

ip link set lo up
mount -t tmpfs none /dev/shm
status=0
"$@" || status=$?
find /dev/shm "$TMPDIR" -mindepth 1 -printf 'left behind: %p\n'
exit $status
