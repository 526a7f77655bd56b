#!/usr/bin/env bash
# Schedules examples/demo with berth on a throw-away control plane, and shows the result.
#
#   --keep     stay up until Ctrl-C
#   BERTH_BIN  the binary to run, instead of building one
set -euo pipefail

timeout_seconds=60

case "$*" in
  "") keep=false ;;
  --keep) keep=true ;;
  *)
    echo "usage: $0 [--keep]" >&2
    exit 2
    ;;
esac

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." >/dev/null && pwd)
if [[ -n ${BERTH_BIN:-} ]]; then
  berth=("$BERTH_BIN")
else
  cargo_args=(--locked --manifest-path "$root/Cargo.toml" --bin berth)
  cargo build "${cargo_args[@]}"
  berth=(cargo run --quiet "${cargo_args[@]}" --)
fi
bin=$("$root/scripts/control-plane-bin.sh")
dir=$(mktemp -d "${TMPDIR:-/tmp}/berth-demo.XXXXXX")
berth_pid=
control_plane_pid=

stop() {
  trap '' EXIT HUP INT PIPE TERM
  {
    [[ -z $berth_pid ]] || kill -KILL "$berth_pid" || true
    [[ -z $control_plane_pid ]] || kill -TERM "$control_plane_pid" || true
    wait
  } 2>/dev/null
  rm -rf "$dir"
}
trap stop EXIT
trap 'stop; exit 1' HUP INT PIPE TERM

fail() {
  [[ ! -s $dir/berth.log ]] || tail -n 20 "$dir/berth.log" >&2
  echo "demo: $*" >&2
  exit 1
}

kubectl() {
  "$bin/kubectl" --kubeconfig="$dir/kubeconfig" --cache-dir="$dir/kubectl" --request-timeout=30s "$@"
}

# Prints "pod|node|status of PodScheduled|its message" for each pod.
list_pods() {
  local condition='.status.conditions[?(@.type=="PodScheduled")]'
  kubectl get pods --output \
    "jsonpath={range .items[*]}{.metadata.name}|{.spec.nodeName}|{$condition.status}|{$condition.message}{'\n'}{end}"
}

count_wanted_pods() {
  local replicas
  replicas=$(kubectl get deployments --output 'jsonpath={range .items[*]}{.spec.replicas}+{end}')
  echo $((${replicas}0))
}

# Sets $pods once each of them is bound or refused.
await_decisions() {
  local wanted decided deadline=$((SECONDS + timeout_seconds))
  wanted=$(count_wanted_pods)
  while true; do
    pods=$(list_pods)
    decided=$(awk -F '|' '$2 != "" || $3 == "False" { n++ } END { print n + 0 }' <<<"$pods")
    kill -0 "$berth_pid" 2>/dev/null || fail "berth exited"
    ((decided < wanted)) || return 0
    ((SECONDS < deadline)) || fail "only $decided of $wanted pods were decided in $timeout_seconds s"
    sleep 0.3
  done
}

show_nodes() {
  local columns='NODE:.metadata.name,ZONE:.metadata.labels.topology\.kubernetes\.io/zone'
  columns+=',CPU:.status.allocatable.cpu,MEMORY:.status.allocatable.memory'
  columns+=',GPUS:.status.allocatable.nvidia\.com/gpu,TAINTS:.spec.taints[*].key'
  kubectl get nodes --output "custom-columns=$columns" | sed 's/<none>/-     /g; s/ *$//'
}

show_pods() {
  local pod node message shown='' row='%-28s %-14s %s\n'
  local -A rule_of
  while IFS='|' read -r deployment rule; do
    rule_of[$deployment]=$rule
  done < <(kubectl get deployments --output \
    "jsonpath={range .items[*]}{.metadata.name}|{.metadata.annotations.kubernetes\.io/description}{'\n'}{end}")

  {
    echo "POD|NODE|ASKS FOR"
    while IFS='|' read -r pod node _; do
      echo "$pod|${node:-(pending)}|${rule_of[${pod%-*-*}]:-}"
    done <<<"$pods"
  } | awk -F '|' -v row="$row" '{ printf row, $1, $2, $3 }'

  while IFS='|' read -r pod node _ message; do
    # A gang's members all have the same message.
    [[ -z $node && $message != "$shown" ]] || continue
    shown=$message
    printf '\n%s did not fit:\n' "$pod"
    fold -s -w 96 <<<"$message" | sed 's/^/  /; s/ *$//'
  done <<<"$pods"
}

stay_up() {
  local address
  address=$(sed -n 's/.*serving health and metrics.*address=\([0-9.:]*\).*/\1/p' "$dir/berth.log")
  [[ -n $address ]] || fail "berth did not log its address"
  cat <<TEXT

Running until Ctrl-C, with its page at http://$address/. In another terminal:
  export KUBECONFIG=$dir/kubeconfig
  $bin/kubectl get pods -o wide
  ${berth[*]} explain POD --server http://$address
  curl http://$address/metrics
  tail -f $dir/berth.log
TEXT
  trap 'stop; exit 0' INT TERM
  wait "$berth_pid" || true
  berth_pid=
  fail "berth exited"
}

echo "Starting etcd, kube-apiserver and kube-controller-manager on loopback"
coproc control_plane { exec "$root/scripts/control-plane.sh" "$dir" --controllers deployment,replicaset,resourceclaim-controller; }
control_plane_pid=$!
read -r -u "${control_plane[0]}" || fail "the control plane did not start"

echo "Applying examples/demo"
kubectl apply --filename "$root/manifests/crds" >/dev/null
kubectl wait --for=condition=Established crd --all >/dev/null
kubectl apply --filename "$root/examples/demo" >/dev/null

echo "Running berth with all five plugins, under the ServiceAccount of manifests/"
kubectl apply --kustomize "$root/manifests/overlays/all-plugins" >/dev/null
cp "$dir/kubeconfig" "$dir/berth.kubeconfig"
token=$(kubectl create token berth --namespace berth-system --duration 24h)
kubectl config --kubeconfig "$dir/berth.kubeconfig" set-credentials berth --token "$token" >/dev/null
kubectl config --kubeconfig "$dir/berth.kubeconfig" set-context --current --user berth >/dev/null
"${berth[@]}" run --config "$root/config/all-plugins.yaml" --kubeconfig "$dir/berth.kubeconfig" \
  --listen 127.0.0.1:0 --secure-port=0 </dev/null >"$dir/berth.log" 2>&1 &
berth_pid=$!
await_decisions

echo
show_nodes
echo
show_pods
if $keep; then stay_up; fi
