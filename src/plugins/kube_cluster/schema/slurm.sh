# shellcheck shell=bash
# Runs munged, and slurmctld on a head pod or slurmd on any other. Restarts them when their files change.

readonly conf=/etc/slurm/slurm.conf run=/var/run/munge
files=/etc/kubecluster key=/etc/kubecluster-secret/munge.key
if [[ ! -d $files ]]; then
  # The kubecluster operator made this pod, and mounted single files that never change.
  files=/etc/slurm key=/etc/slurm/munge/munge/munge.key
fi
daemon=slurmd
[[ $SLURM_ROLE != Controller ]] || daemon=slurmctld
daemon_pid='' munged_pid='' unresolved=()

await() {
  local what=$1
  shift
  "$@" || say "waiting for $what"
  until "$@"; do pause 1; done
}

stop() {
  [[ -n $1 ]] || return 0
  kill "$1" 2>/dev/null || true
  wait "$1" || true
}

# An init container may have left two installation prefixes in /etc/slurm.
install_software() {
  local prefix program
  for prefix in /etc/slurm/slurm /etc/slurm/munge; do
    [[ -d $prefix/sbin ]] || continue
    mkdir -p /usr/local/bin /etc/ld.so.conf.d
    for program in "$prefix"/bin/* "$prefix"/sbin/*; do
      [[ ! -f $program ]] || ln -sf "$program" /usr/local/bin/
    done
    printf '%s\n' "$prefix/lib" "$prefix/lib/slurm" >"/etc/ld.so.conf.d/${prefix##*/}.conf"
    ldconfig
  done
  for program in munged "$daemon"; do
    command -v "$program" >/dev/null ||
      fail "$program is not in this container's image. Use an image that has Slurm and MUNGE, or set berth's arg initImage."
  done
}

list_gpus() {
  local device left=${LOCAL_GPU:-0}
  for device in /dev/nvidia[0-9]*; do
    [[ ! -e $device ]] || ((left-- <= 0)) || echo "Name=gpu File=$device"
  done
}

# slurmd's plugin for cgroup v2 needs systemd, even when nothing uses cgroups. That for v1 needs nothing.
avoid_cgroups() {
  [[ $("$daemon" -V) =~ ([0-9]+)\.([0-9]+) ]] || return 0
  local release=$((10#${BASH_REMATCH[1]} * 100 + 10#${BASH_REMATCH[2]}))
  if ((release >= 2405)); then
    echo CgroupPlugin=disabled
  elif ((release >= 2205)); then
    echo CgroupPlugin=cgroup/v1
  fi
}

is_ready() { [[ ! -e $files/ready || $(<"$files/ready") == true ]]; }
is_listed() { grep -qF -e "NodeAddr=$LOCAL_NAME " -e "($LOCAL_NAME)" "$files/slurm.conf"; }
resolves() { getent hosts "$1" >/dev/null; }

start_munged() {
  key_sum=$(cksum <"$key")
  (umask 077 && cat "$key" >"$run/munge.key")
  munged --foreground --force --key-file="$run/munge.key" --socket="$run/munge.socket.2" \
    --pid-file="$run/munged.pid" --seed-file="$run/munged.seed" &
  munged_pid=$!
  until [[ -S $run/munge.socket.2 ]]; do
    check munged "$munged_pid"
    pause 0.1
  done
}

start_daemon() {
  local host setting node
  await "$LOCAL_NAME to be in slurm.conf" is_listed
  conf_in_use=$(<"$files/slurm.conf")
  if [[ $files/slurm.conf != "$conf" ]]; then
    # slurmctld insists on finding its host name, which need not be its pod's or its node's name.
    host=$(uname -n)
    sed "s/^SlurmctldHost=.*($LOCAL_NAME)\$/SlurmctldHost=${host%%.*}($LOCAL_NAME)/" "$files/slurm.conf" >"$conf.new"
    mv "$conf.new" "$conf"
  fi
  say "starting $daemon"
  if [[ $daemon == slurmd ]]; then
    slurmd -D -N "$LOCAL_NAME" &
  else
    # slurmctld sets aside a node that is not in DNS when it starts.
    unresolved=()
    while read -r setting _; do
      node=${setting#NodeName=}
      [[ $node == "$setting" ]] || resolves "$node" || unresolved+=("$node")
    done <<<"$conf_in_use"
    slurmctld -D &
  fi
  daemon_pid=$!
}

has_news() {
  local node
  [[ $(<"$files/slurm.conf") == "$conf_in_use" ]] || return 0
  for node in ${unresolved[@]+"${unresolved[@]}"}; do
    ! resolves "$node" || return 0
  done
  return 1
}

# Ends the container, with the daemon's exit code, if the daemon has ended.
check() {
  local code=0
  ! kill -0 "$2" 2>/dev/null || return 0
  wait "$2" || code=$?
  say "$1 ended with code $code"
  exit "$code"
}

trap 'stop "$daemon_pid"; stop "$munged_pid"' EXIT
trap 'exit 143' TERM INT

((EUID == 0)) || fail "Slurm must run as root, but this container runs as user $EUID."
PATH=$PATH:/usr/local/bin:/usr/local/sbin:/usr/sbin:/sbin
install_software
mkdir -p "$run" /var/spool/slurmd /var/spool/slurmctld
chmod 755 /etc/slurm "$run"
list_gpus >/etc/slurm/gres.conf
[[ -e /etc/slurm/cgroup.conf ]] || avoid_cgroups >/etc/slurm/cgroup.conf

await "the pods to get nodes" is_ready
await "$SLURM_CONTROLLER_ADDRESS to appear in DNS" resolves "$SLURM_CONTROLLER_ADDRESS"
start_munged
start_daemon
while pause 2; do
  check munged "$munged_pid"
  check "$daemon" "$daemon_pid"
  if [[ $(cksum <"$key") != "$key_sum" ]]; then
    stop "$munged_pid"
    start_munged
  fi
  # Jobs outlive a restart of either daemon.
  if has_news; then
    stop "$daemon_pid"
    start_daemon
  fi
done
