#!/usr/bin/env bash
# Runs a throw-away etcd and kube-apiserver on loopback, and kube-controller-manager
# too if --controllers names some (for example deployment,replicaset). Both get --feature-gates,
# with which the alpha kinds of resource.k8s.io are served too.
#
# If DIR/admission.json exists, kube-apiserver reads it as its AdmissionConfiguration.
# Writes DIR/kubeconfig (JSON, cluster admin) and DIR/<component>.{log,pid}, then prints
# "ready". Stops when stdin closes or on a signal, so it cannot outlive its caller.
# The line "restart" on stdin kills kube-apiserver, starts another and prints "ready" again.
set -euo pipefail

start_timeout_seconds=120
port_attempts=10

fail() {
  echo "control-plane: $*" >&2
  exit 1
}

usage() {
  echo "usage: $0 DIR [--controllers LIST] [--feature-gates LIST]" >&2
  exit 2
}

[[ $# -ge 1 && $1 != -* ]] || usage
target=$1 controllers='' feature_gates=''
shift
while (($#)); do
  case ${2+$1} in
    --controllers) controllers=$2 ;;
    --feature-gates) feature_gates=$2 ;;
    *) usage ;;
  esac
  shift 2
done

bin=$("$(dirname "${BASH_SOURCE[0]}")/control-plane-bin.sh" </dev/null)
umask 077
mkdir -p "$target"
dir=$(cd "$target" >/dev/null && pwd)
token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
deadline=$((SECONDS + start_timeout_seconds))
etcd_data=
signalled=false

stop() {
  local children
  { trap '' HUP INT PIPE TERM; } 2>/dev/null
  mapfile -t children < <(jobs -pr; jobs -ps)
  if ((${#children[@]})); then
    # The data is thrown away, so a graceful shutdown would only cost seconds.
    kill -KILL "${children[@]}" || true
    wait
  fi 2>/dev/null
  rm -rf "$etcd_data" "$dir"/{etcd,kube-apiserver,kube-controller-manager}.pid
}
trap stop EXIT
# Only noted: exiting here could cut short a stop that is under way.
trap 'signalled=true' HUP INT PIPE TERM

fail_with_log() {
  if $signalled; then exit 0; fi # Ctrl-C reaches the components too
  tail -n 20 "$dir/$1.log" >&2
  fail "$1 $2; the end of its log is above"
}

# Sleeps briefly, and exits if stdin has closed or a signal has come.
pause() {
  read -r -t 0.05 || (($? > 128)) || exit 0
  if $signalled; then exit 0; fi
}

launch() {
  local component=$1
  shift
  : >"$dir/$component.log"
  "$bin/$component" "$@" </dev/null >>"$dir/$component.log" 2>&1 &
  echo $! >"$dir/$component.pid"
}

# Repeats a command until it succeeds. Returns 1 if component $1 exits first.
await() {
  local component=$1
  shift
  until "$@" >/dev/null 2>&1; do
    kill -0 "$(<"$dir/$component.pid")" 2>/dev/null || return 1
    ((SECONDS < deadline)) || fail_with_log "$component" "was not ready in $start_timeout_seconds s"
    pause
  done
}

await_log() { await "$1" grep -qF "$2" "$dir/$1.log"; }

# Calls launcher $2 with random ports until component $1 logs $3, and sets $port.
# Going by the log means that no request is ever sent to someone else's port.
launch_on_free_port() {
  local component=$1 launcher=$2 listening=$3 attempt
  for ((attempt = 0; attempt < port_attempts; attempt++)); do
    port=$((20000 + RANDOM % 12000)) # below the ports of outgoing connections
    "$launcher"
    await_log "$component" "$listening" && return
    grep -qF 'address already in use' "$dir/$component.log" || break
  done
  fail_with_log "$component" "exited"
}

# Memory makes etcd's syncs free, but a container's /dev/shm can be smaller than its log.
etcd_data_parent() {
  local free_kib
  if [[ -w /dev/shm ]] && read -r _ _ _ free_kib _ < <(df -Pk /dev/shm | tail -n 1) &&
    ((free_kib >= 1024 * 1024)); then
    echo /dev/shm
  else
    echo "$dir"
  fi
}

launch_etcd() {
  launch etcd \
    --data-dir="$etcd_data" \
    --listen-client-urls="http://127.0.0.1:$port" \
    --advertise-client-urls="http://127.0.0.1:$port" \
    --listen-peer-urls=http://127.0.0.1:0 \
    --heartbeat-interval=20 --election-timeout=100
}

# The self-signed serving key also signs service account tokens, which spares us openssl.
launch_apiserver() {
  local admission=
  [[ ! -f $dir/admission.json ]] || admission=$dir/admission.json
  launch kube-apiserver \
    --admission-control-config-file="$admission" \
    --etcd-servers="$etcd_url" \
    --feature-gates="$feature_gates" ${feature_gates:+--runtime-config=resource.k8s.io/v1alpha3=true} \
    --cert-dir="$dir/certs" \
    --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port="$port" \
    --endpoint-reconciler-type=none \
    --token-auth-file="$dir/tokens.csv" \
    --authorization-mode=RBAC \
    --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file="$dir/certs/apiserver.key" \
    --service-account-signing-key-file="$dir/certs/apiserver.key" \
    --service-cluster-ip-range=10.96.0.0/16 \
    --disable-admission-plugins=ServiceAccount,TaintNodesByCondition
}

write_kubeconfig() {
  local authority=${dir//\\/\\\\}/certs/apiserver.crt
  authority=${authority//\"/\\\"}
  cat >"$dir/kubeconfig" <<JSON
{
  "apiVersion": "v1",
  "kind": "Config",
  "clusters": [{"name": "local", "cluster": {
    "server": "https://127.0.0.1:$port",
    "certificate-authority": "$authority"
  }}],
  "users": [{"name": "admin", "user": {"token": "$token"}}],
  "contexts": [{"name": "local", "context": {"cluster": "local", "user": "admin"}}],
  "current-context": "local"
}
JSON
}

api_serves() { "$bin/kubectl" --kubeconfig="$dir/kubeconfig" --request-timeout=5s get --raw "$1"; }

await_api() {
  local path
  for path in /readyz /api/v1/namespaces/default; do
    await kube-apiserver api_serves "$path" || fail_with_log kube-apiserver "exited"
  done
}

restart_apiserver() {
  local pid
  pid=$(<"$dir/kube-apiserver.pid")
  { kill -KILL "$pid" && wait "$pid"; } 2>/dev/null || true
  deadline=$((SECONDS + start_timeout_seconds))
  launch_apiserver
  await_log kube-apiserver 'Serving securely on' || fail_with_log kube-apiserver "exited"
  await_api
}

etcd_data=$(mktemp -d "$(etcd_data_parent)/berth-etcd.XXXXXX")
launch_on_free_port etcd launch_etcd 'ready to serve client requests'
etcd_url=http://127.0.0.1:$port

echo "$token,admin,admin,system:masters" >"$dir/tokens.csv"
launch_on_free_port kube-apiserver launch_apiserver 'Serving securely on'
write_kubeconfig
await_api

if [[ -n $controllers ]]; then
  launch kube-controller-manager \
    --kubeconfig="$dir/kubeconfig" --controllers="$controllers" --feature-gates="$feature_gates" \
    --service-account-private-key-file="$dir/certs/apiserver.key" \
    --secure-port=0 --leader-elect=false --kube-api-qps=500 --kube-api-burst=500
  await_log kube-controller-manager '"Starting" version=' ||
    fail_with_log kube-controller-manager "exited"
fi

echo ready
order=
while true; do
  pause
  order+=${REPLY-} # a read that times out may have taken part of the line
  [[ $order == *restart ]] || continue
  order=
  restart_apiserver
  echo ready
done
