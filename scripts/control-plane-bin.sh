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

version=${BERTH_KUBERNETES_VERSION:-1.34.3}
version=${version#v}
kubernetes_url=${BERTH_KUBERNETES_URL:-https://dl.k8s.io/release}
etcd_url=${BERTH_ETCD_URL:-https://github.com/etcd-io/etcd/releases/download}
etcd_conda_version=3.4.16
etcd_release_version=3.5.21
kubernetes_programs=(kube-apiserver kube-controller-manager kube-scheduler kubectl)

say() { echo "control-plane-bin: $*" >&2; }

fail() {
  say "$@"
  exit 1
}

# Prints the programs that directory $1 lacks.
missing_from() {
  local program missing=()
  for program in etcd "${kubernetes_programs[@]}"; do
    [[ -f $1/$program && -x $1/$program ]] || missing+=("$program")
  done
  echo "${missing[*]-}"
}

is_complete() { [[ -z $(missing_from "$1") ]]; }

install_from_conda() {
  local tool=$1 prefix=$2
  say "installing Kubernetes $version and etcd from conda-forge with $tool"
  "$tool" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    "kubernetes-server=$version" "kubernetes-client=$version" "etcd=$etcd_conda_version" >&2 ||
    fail "$tool could not install them; KUBEBUILDER_ASSETS can name a directory that has them"
}

fetch() {
  curl --fail --silent --show-error --location --retry 2 --connect-timeout 20 \
    --speed-limit 1024 --speed-time 60 "$1" || fail "could not download $1"
}

fetch_verified() {
  local url=$1 expected=$2 file=$3 actual
  say "downloading $url"
  fetch "$url" >"$file"
  actual=$(sha256sum <"$file")
  actual=${actual%% *}
  [[ $actual == "$expected" ]] ||
    fail "checksum mismatch for $url: expected '$expected', got '$actual'"
}

install_from_releases() {
  local bin=$1/bin tool arch program url checksums expected etcd
  for tool in curl sha256sum tar; do
    command -v "$tool" >/dev/null || fail "install $tool, or micromamba, and try again"
  done
  case $(uname -sm) in
    "Linux x86_64") arch=amd64 ;;
    "Linux aarch64") arch=arm64 ;;
    *) fail "no official release for $(uname -sm); install micromamba or set KUBEBUILDER_ASSETS" ;;
  esac
  mkdir -p "$bin"

  for program in "${kubernetes_programs[@]}"; do
    url=$kubernetes_url/v$version/bin/linux/$arch/$program
    expected=$(fetch "$url.sha256")
    fetch_verified "$url" "${expected%% *}" "$bin/$program"
    chmod +x "$bin/$program"
  done

  url=$etcd_url/v$etcd_release_version
  etcd=etcd-v$etcd_release_version-linux-$arch
  checksums=$(fetch "$url/SHA256SUMS")
  expected=$(grep -F "$etcd.tar.gz" <<<"$checksums") ||
    fail "$url/SHA256SUMS has no checksum for $etcd.tar.gz"
  fetch_verified "$url/$etcd.tar.gz" "${expected%% *}" "$staging/etcd.tar.gz"
  tar -xzf "$staging/etcd.tar.gz" -C "$bin" --no-same-owner --strip-components=1 "$etcd/etcd"
}

install_into() {
  local tool
  for tool in micromamba mamba conda; do
    if command -v "$tool" >/dev/null; then
      install_from_conda "$tool" "$1"
      return
    fi
  done
  install_from_releases "$1"
}

if [[ -n ${KUBEBUILDER_ASSETS:-} ]]; then
  if is_complete "$KUBEBUILDER_ASSETS"; then
    (cd "$KUBEBUILDER_ASSETS" >/dev/null && pwd)
    exit
  fi
  say "not using KUBEBUILDER_ASSETS, which lacks $(missing_from "$KUBEBUILDER_ASSETS")"
fi

cache=${BERTH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/berth}
[[ $cache == /* ]] || cache=$PWD/$cache
name=control-plane-$version

if ! is_complete "$cache/$name/bin"; then
  mkdir -p "$cache"
  staging=$(mktemp -d "$cache/.staging.XXXXXX")
  trap 'rm -rf "$staging"' EXIT
  install_into "$staging/$name"
  is_complete "$staging/$name/bin" || fail "the install lacks $(missing_from "$staging/$name/bin")"

  if [[ -e $cache/$name ]] && ! is_complete "$cache/$name/bin"; then
    rm -rf "${cache:?}/$name"
  fi
  # One rename publishes the install. It fails, harmlessly, if another caller was first.
  mv "$staging/$name" "$cache/" 2>/dev/null || is_complete "$cache/$name/bin" ||
    fail "could not create $cache/$name"
fi
echo "$cache/$name/bin"
