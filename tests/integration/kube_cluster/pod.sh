#!/usr/bin/env bash
# Makes fresh namespaces look like one pod of a Slurm cluster, and runs its command there.
# Arguments: the shared folder, the process whose network has the bridge, the pod's name, its number, the command.
set -euo pipefail
shared=$1 bridge=/proc/$2/ns/net name=$3 number=$4
shift 4

ip link add eth0 type veth peer name "pod$number" netns "$bridge"
nsenter --net="$bridge" ip link set "pod$number" master pods up
ip address add "10.77.0.$number/24" dev eth0
ip link set eth0 up
ip link set lo up

mount -t proc proc /proc
echo "$name" >/proc/sys/kernel/hostname
for folder in /run /var/spool /var/log; do
  mount -t tmpfs -o mode=755 tmpfs "$folder"
done
mkdir /run/upper /run/work
mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work overlay /etc
mkdir -p /etc/slurm /etc/kubecluster /etc/kubecluster-secret
mount -t tmpfs tmpfs /etc/slurm
mount --bind -o ro "$shared/files" /etc/kubecluster
mount --bind -o ro "$shared/secret" /etc/kubecluster-secret
# In place of the cluster's DNS.
mount --bind "$shared/hosts" /etc/hosts
echo 'hosts: files' >/etc/nsswitch.conf
exec "$@"
