#!/usr/bin/env bash
# Prints the directory that holds etcd, kube-apiserver, kube-controller-manager,
# kube-scheduler and kubectl, and installs them first if need be.
#
#   KUBEBUILDER_ASSETS        used as it is if it holds all five
#   BERTH_CACHE               where to install (default: ~/.cache/berth)
#   BERTH_KUBERNETES_VERSION  default: 1.34.3
#   BERTH_KUBERNETES_URL      a mirror of the Kubernetes releases
#   BERTH_ETCD_URL            a mirror of the etcd releases
set -euo pipefail
# shellcheck source=scripts/install-lib.sh
source "${BASH_SOURCE[0]%/*}/install-lib.sh"

version=${BERTH_KUBERNETES_VERSION:-1.34.3}
version=${version#v}
kubernetes_url=${BERTH_KUBERNETES_URL:-https://dl.k8s.io/release}
etcd_url=${BERTH_ETCD_URL:-https://github.com/etcd-io/etcd/releases/download}
etcd_conda_version=3.4.16
etcd_release_version=3.5.21
kubernetes_programs=(kube-apiserver kube-controller-manager kube-scheduler kubectl)

# Prints the programs that directory $1 lacks.
missing_from() {
  local program missing=()
  for program in etcd "${kubernetes_programs[@]}"; do
    [[ -f $1/$program && -x $1/$program ]] || missing+=("$program")
  done
  echo "${missing[*]-}"
}

install_from_releases() {
  local bin=$1/bin program url expected etcd
  prepare_download Kubernetes "install micromamba or set KUBEBUILDER_ASSETS"
  mkdir -p "$bin"

  for program in "${kubernetes_programs[@]}"; do
    url=$kubernetes_url/v$version/bin/linux/$arch/$program
    expected=$(fetch "$url.sha256")
    fetch_verified "$url" "${expected%% *}" "$bin/$program"
    chmod +x "$bin/$program"
  done

  etcd=etcd-v$etcd_release_version-linux-$arch
  fetch_listed "$etcd_url/v$etcd_release_version" "$etcd.tar.gz" SHA256SUMS
  tar -xzf "$staging/$etcd.tar.gz" -C "$bin" --no-same-owner --strip-components=1 "$etcd/etcd"
}

install_into() {
  local conda
  if conda=$(find_conda); then
    install_from_conda "$conda" "$1" "kubernetes-server=$version" "kubernetes-client=$version" "etcd=$etcd_conda_version" ||
      fail "${conda##*/} could not install them; KUBEBUILDER_ASSETS can name a directory that has them"
  else
    install_from_releases "$1"
  fi
}

if [[ -n ${KUBEBUILDER_ASSETS:-} ]]; then
  if is_complete "$KUBEBUILDER_ASSETS"; then
    (cd "$KUBEBUILDER_ASSETS" >/dev/null && pwd)
    exit
  fi
  say "not using KUBEBUILDER_ASSETS, which lacks $(missing_from "$KUBEBUILDER_ASSETS")"
fi

install_once "control-plane-$version" install_into
echo "$cache/control-plane-$version/bin"
