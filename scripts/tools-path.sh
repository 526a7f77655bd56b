#!/usr/bin/env bash
# Prints a PATH that has the tools named, and first installs those that the machine lacks.
# With no argument: curl, shellcheck, prometheus (with promtool), chromium and helm.
#
#   BERTH_CACHE           where to install (default: ~/.cache/berth)
#   BERTH_CHROMIUM        a browser to use in place of chromium
#   BERTH_SHELLCHECK_URL  a mirror of the ShellCheck releases
#   BERTH_PROMETHEUS_URL  a mirror of the Prometheus releases
#   BERTH_CHROME_URL      a mirror of Chrome for Testing
#   BERTH_HELM_URL        a mirror of the Helm releases
set -euo pipefail
# shellcheck source=scripts/install-lib.sh
source "${BASH_SOURCE[0]%/*}/install-lib.sh"

shellcheck_url=${BERTH_SHELLCHECK_URL:-https://github.com/koalaman/shellcheck/releases/download}
prometheus_url=${BERTH_PROMETHEUS_URL:-https://github.com/prometheus/prometheus/releases/download}
chrome_url=${BERTH_CHROME_URL:-https://storage.googleapis.com/chrome-for-testing-public}
helm_url=${BERTH_HELM_URL:-https://get.helm.sh}
helm_version=4.2.0
prometheus_version=2.42.0 # Debian 12's: a test depends on what promtool objects to
# These two publish no list of checksums.
shellcheck_version=0.11.0
declare -A shellcheck_sha256=(
  [amd64]=b7af85e41cc99489dcc21d66c6d5f3685138f06d34651e6d34b42ec6d54fe6f6
  [arm64]=68a8133197a50beb8803f8d42f9908d1af1c5540d4bb05fdfca8c1fa47decefc
)
chrome_version=151.0.7922.34
chrome_sha256=3cfc2bd00d1bafcf8a68dc74c9c92bb7150ddc8d26ade948a776316e1cec4f14
chrome_libraries=('libasound2t64 | libasound2' libatk-bridge2.0-0 libdbus-1-3 libexpat1 libgbm1 libnss3
  libxcomposite1 libxdamage1 libxfixes3 libxkbcommon0 libxrandr2)

# Runs each program, because one that lacks a library is no use. With no $1, looks on PATH.
missing_from() {
  local program error flag=--version
  [[ $tool != helm ]] || flag=version
  for program in "${programs[@]}"; do
    error=$("${1:+$1/}$program" "$flag" 2>&1) || echo "a $program that runs: $error"
  done
}

# Unpacks into $1/root whatever the machine lacks of the other arguments and their dependencies.
# apt checks the signatures, and keeps its state in the staging directory.
unpack_from_apt() {
  local root=$1/root apt=$staging/apt deb
  shift
  command -v apt-get >/dev/null && command -v dpkg-deb >/dev/null || return
  say "fetching $tool's packages with apt-get"
  mkdir -p "$apt"/{lists,archives}/partial "$root" || return
  # The hooks would refresh the system's own caches.
  cat >"$apt/conf" <<CONF || return
Dir::State::Lists "$apt/lists";
Dir::Cache "$apt";
Dir::Cache::Archives "$apt/archives";
Debug::NoLocking true;
APT::Sandbox::User "$(id -un 2>/dev/null)";
#clear APT::Update;
CONF
  # One broken source fails the update, though the others may have all that is needed.
  apt-get -c "$apt/conf" -qq update >&2 || true
  apt-get -c "$apt/conf" -qq satisfy --download-only --no-install-recommends "$@" >&2 || return
  for deb in "$apt"/archives/*.deb; do
    [[ ! -f $deb ]] || dpkg-deb -x "$deb" "$root" || fail "could not unpack ${deb##*/}"
  done
}

# Writes $1/bin/$2, which runs $1/$3 with the libraries and fonts that were unpacked beside it.
wrap() {
  local prefix=$1 program=$2 target=$3 libraries
  libraries=lib/$(uname -m)-linux-gnu
  mkdir -p "$prefix/bin"
  cat >"$prefix/bin/$program" <<WRAPPER
#!/bin/sh
prefix=\${0%/*}/..
export LD_LIBRARY_PATH="\$prefix/root/usr/$libraries:\$prefix/root/usr/$libraries/pulseaudio:\$prefix/root/$libraries"
[ -e /etc/fonts/fonts.conf ] || export FONTCONFIG_FILE="\$prefix/fonts.conf"
exec "\$prefix/$target" "\$@"
WRAPPER
  chmod +x "$prefix/bin/$program"
}

install_curl() {
  unpack_from_apt "$1" curl || fail "curl is missing, and apt-get could not fetch it; install curl"
  wrap "$1" curl root/usr/bin/curl
}

install_shellcheck() {
  local folder=shellcheck-v$shellcheck_version
  if unpack_from_apt "$1" shellcheck; then
    wrap "$1" shellcheck root/usr/bin/shellcheck
    return
  fi
  prepare_download ShellCheck "install shellcheck"
  fetch_verified "$shellcheck_url/v$shellcheck_version/$folder.linux.$(uname -m).tar.gz" \
    "${shellcheck_sha256[$arch]}" "$staging/archive"
  mkdir -p "$1/bin"
  tar -xzf "$staging/archive" -C "$1/bin" --no-same-owner --strip-components=1 "$folder/shellcheck"
}

install_prometheus() {
  local folder
  # Newer distributions package promtool apart.
  if unpack_from_apt "$1" prometheus 'promtool | prometheus'; then
    wrap "$1" prometheus root/usr/bin/prometheus
    wrap "$1" promtool root/usr/bin/promtool
    return
  fi
  prepare_download Prometheus "install prometheus and promtool"
  folder=prometheus-$prometheus_version.linux-$arch
  fetch_listed "$prometheus_url/v$prometheus_version" "$folder.tar.gz" sha256sums.txt
  mkdir -p "$1/bin"
  tar -xzf "$staging/$folder.tar.gz" -C "$1/bin" --no-same-owner --strip-components=1 "$folder"/{prometheus,promtool}
}

install_chromium() {
  local folder=chrome-headless-shell-linux64 way_out="install chromium or name a browser in BERTH_CHROMIUM"
  if unpack_from_apt "$1" chromium-headless-shell fonts-dejavu-core; then
    wrap "$1" chromium root/usr/lib/chromium/chromium-headless-shell
  else
    prepare_download "Chrome for Testing" "$way_out"
    [[ $arch == amd64 ]] || fail "no Chrome for Testing $chrome_version for $arch; $way_out"
    # Ubuntu has Chromium only as a snap, but does have its libraries.
    unpack_from_apt "$1" "${chrome_libraries[@]}" fonts-dejavu-core unzip || mkdir -p "$1"
    local PATH=$PATH:$1/root/usr/bin
    command -v unzip >/dev/null || fail "downloading Chrome for Testing needs unzip; install that, or $way_out"
    fetch_verified "$chrome_url/$chrome_version/linux64/$folder.zip" "$chrome_sha256" "$staging/archive"
    unzip -q "$staging/archive" -d "$1"
    wrap "$1" chromium "$folder/chrome-headless-shell"
  fi
  echo '<fontconfig><dir prefix="relative">root/usr/share/fonts</dir><dir>/usr/share/fonts</dir></fontconfig>' >"$1/fonts.conf"
}

install_helm() {
  local conda archive
  if conda=$(find_conda); then
    install_from_conda "$conda" "$1" "kubernetes-helm=$helm_version" || fail "$conda could not install helm; install it"
    return
  fi
  prepare_download Helm "install helm"
  archive=helm-v$helm_version-linux-$arch.tar.gz
  fetch_listed "$helm_url" "$archive" "$archive.sha256sum"
  mkdir -p "$1/bin"
  tar -xzf "$staging/$archive" -C "$1/bin" --no-same-owner --strip-components=1 "linux-$arch/helm"
}

# Without root, an unpacked browser has a sandbox only where user namespaces are allowed.
# The tests would show no more than an empty page.
check_sandbox() {
  local output
  ((EUID == 0)) || output=$(chromium --headless --disable-gpu --dump-dom about:blank 2>&1) ||
    fail "the fetched chromium does not start; install chromium or name a browser in BERTH_CHROMIUM. It said: ${output%%$'\n'*}"
}

(($#)) || set -- curl shellcheck prometheus chromium helm
for tool; do
  case $tool in
    curl) programs=(curl) ;;
    shellcheck) programs=(shellcheck) ;;
    prometheus) programs=(prometheus promtool) ;;
    chromium) programs=("${BERTH_CHROMIUM:-chromium}") ;;
    helm) programs=(helm) ;;
    *) fail "'$tool' is not one of curl, shellcheck, prometheus, chromium and helm" ;;
  esac
  if is_complete ""; then continue; fi
  [[ $tool != chromium || -z ${BERTH_CHROMIUM:-} ]] || fail "BERTH_CHROMIUM names $BERTH_CHROMIUM, which does not run"
  install_once "$tool" "install_$tool"
  PATH=$cache/$tool/bin:$PATH
  [[ $tool != chromium ]] || check_sandbox
done
echo "$PATH"
