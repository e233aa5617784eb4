#!/bin/sh
# Run Python on several hosts over TCP. Each is a network namespace with its own host name, on a bridge, behind a link
# that is rate-limited both ways. All of it lies in a namespace of its own, which nothing can leave, and ends with the
# job. It needs the mpich wheel, iproute2 and util-linux.
#
#     benchmarks/hosts.sh 1gbit -m mpi4py -m benchmarks.everywhere
#
# PYTHON (default: .venv/bin/python), HOSTS (4), RANKS (one for each host) and SECONDS_ALLOWED (600) can be set.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
export PYTHON="${PYTHON:-$here/../.venv/bin/python}" HOSTS="${HOSTS:-4}"
export PATH="$(dirname "$PYTHON"):$PATH:/usr/sbin:/sbin"

case "${1:-}" in
-x) # mpiexec calls this in place of ssh: -x ADDRESS COMMAND
    eval "pid=\$HOST_${2##*.}"
    shift 2
    exec nsenter -t "$pid" -n -u sh -c "$*" ;;
--inside) shift ;;
*)
    [ $# -ge 2 ] || { echo "usage: $0 RATE PYTHON-ARGUMENTS..." >&2; exit 2; }
    exec timeout -s KILL "${SECONDS_ALLOWED:-600}" unshare -rnp --kill-child --mount-proc "$here/hosts.sh" --inside "$@" ;;
esac

limit="root tbf rate $1 burst 64k latency 200ms"
shift
ip link set lo up
ip link add hub type bridge
ip address add 10.0.0.254/24 dev hub
ip link set hub up
addresses=
for n in $(seq "$HOSTS"); do
    unshare -nu sh -c "hostname host$n; exec sleep infinity" &
    export "HOST_$n=$!"
    until [ "$(cat /proc/$!/comm)" = sleep ]; do sleep 0.05; done
    ip link add "port$n" type veth peer name eth0 netns $!
    ip link set "port$n" master hub up
    tc qdisc add dev "port$n" $limit
    nsenter -t $! -n sh -ec "ip link set lo up; ip address add 10.0.0.$n/24 dev eth0; ip link set eth0 up
        tc qdisc add dev eth0 $limit"
    addresses="$addresses,10.0.0.$n"
done
export MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=eth0
mpiexec -hosts "${addresses#,}" -localhost 10.0.0.254 -launcher ssh -launcher-exec "$here/hosts.sh" \
    -n "${RANKS:-$HOSTS}" "$PYTHON" "$@"
