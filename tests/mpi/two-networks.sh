#!/usr/bin/env bash
# Usage: isolate.sh two-networks.sh COMMAND [ARG...]
#
# Runs COMMAND beside a second network namespace, `far`. The interface `near` here is joined to the
# interface `far` there.
set -euo pipefail

# The name of the second namespace lasts only as long as this mount namespace.
mount -t tmpfs none /run
ip netns add far
ip link add near type veth peer name far netns far
ip address add 192.0.2.1/24 dev near
ip link set near up
ip -n far address add 192.0.2.2/24 dev far
ip -n far link set far up
ip -n far link set lo up
# libfabric passes over an interface that has no carrier yet, which can take a second.
until [[ $(ip link show near) == *"state UP"* && $(ip -n far link show far) == *"state UP"* ]]; do
    sleep 0.05
done
exec "$@"
