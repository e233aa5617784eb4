#!/bin/sh
# Run a Python module on real MPI over TCP, on a rate-limited loopback in a network namespace of its own,
# which nothing can leave. Both directions share the rate. It needs the mpich wheel, and iproute2.
#
#     benchmarks/slow_link.sh 2gbit -m drivers.sor --link native
#
# PYTHON (default: .venv/bin/python), RANKS (2) and SECONDS_ALLOWED (900) can be set.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 RATE PYTHON-ARGUMENTS..., such as 2gbit -m drivers.sor --link native" >&2; exit 2; }
PYTHON=${PYTHON:-$(dirname "$0")/../.venv/bin/python}
export PATH="$(dirname "$PYTHON"):$PATH:/usr/sbin:/sbin"
export MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=lo
export PYTHON RANKS="${RANKS:-2}"
exec timeout "${SECONDS_ALLOWED:-900}" unshare -rn sh -ec '
    ip link set lo up mtu 9000
    tc qdisc add dev lo root tbf rate "$1" burst 64k latency 200ms
    shift
    exec mpiexec -hosts 127.0.0.1 -launcher fork -n "$RANKS" "$PYTHON" "$@"' sh "$@"
