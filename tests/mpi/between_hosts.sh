#!/usr/bin/env bash
# usage: between_hosts.sh PROGRAM [ARGUMENT...]
# Runs an MPI program on two hosts with two ranks each. Each host has a name and a network namespace
# of its own. All of it lies in a private namespace, which ends with this script.
set -euo pipefail
case $1 in
  --enter) # What mpiexec calls in place of ssh.
    exec ip netns exec "$2" unshare --uts sh -c "hostname host-${2##*.}; ${*:3}"
    ;;
  --inside) shift ;;
  *) exec unshare --net --mount "$(realpath "$0")" --inside "$@" ;;
esac

mount -t tmpfs none /run
ip link set lo up
ip link add hub type bridge
ip address add 10.77.0.1/24 dev hub
ip link set hub up
for host in 10.77.0.2 10.77.0.3; do
  ip netns add $host
  ip link add "to${host##*.}" master hub up type veth peer name wire netns $host
  ip -n $host address add $host/24 dev wire
  ip -n $host link set wire up
  ip -n $host link set lo up
done
exec mpiexec --allow-run-as-root --host 10.77.0.2:2,10.77.0.3:2 -n 4 --bind-to none \
  --mca plm_rsh_agent "$0 --enter" --mca plm_rsh_no_tree_spawn 1 --mca pml ob1 --mca btl self,tcp \
  --mca mpi_yield_when_idle 1 "$@"
