# shellcheck shell=bash
# Installing into the cache, without root. Whoever sources this defines `missing_from DIR`,
# which prints the programs that DIR lacks.

cache=${BERTH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/berth}
[[ $cache == /* ]] || cache=$PWD/$cache

say() {
  local script=${0##*/}
  echo "${script%.sh}: $*" >&2
}

fail() {
  say "$@"
  exit 1
}

is_complete() { [[ -z $(missing_from "$1") ]]; }

# Readies the machine to download release $1, and sets $arch. $2 is the way out if there is none.
prepare_download() {
  local tool path
  # shellcheck disable=SC2034 # for the caller
  case $(uname -sm) in
    "Linux x86_64") arch=amd64 ;;
    "Linux aarch64") arch=arm64 ;;
    *) fail "no official release of $1 for $(uname -sm); $2" ;;
  esac
  for tool in gzip sha256sum tar; do
    command -v "$tool" >/dev/null || fail "downloading $1 needs $tool; install that, or $2"
  done
  path=$("${BASH_SOURCE[0]%/*}/tools-path.sh" curl)
  PATH=$path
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

# Downloads $1/$2 into the staging directory, and verifies it against the list $1/$3.
fetch_listed() {
  local url=$1 file=$2 list=$3 checksums expected
  checksums=$(fetch "$url/$list")
  expected=$(grep -F "$file" <<<"$checksums") || fail "$url/$list has no checksum for $file"
  fetch_verified "$url/$file" "${expected%% *}" "$staging/$file"
}

find_conda() {
  command -v micromamba || command -v mamba || command -v conda
}

# Has the program $1 install the remaining arguments from conda-forge into the prefix $2.
install_from_conda() {
  local conda=$1 prefix=$2
  shift 2
  say "installing $* from conda-forge with ${conda##*/}"
  "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
}

# Unless $cache/$1/bin is complete, has function $2 fill a staging prefix, and publishes that.
install_once() {
  local name=$1 installer=$2
  if is_complete "$cache/$name/bin"; then return; fi
  mkdir -p "$cache"
  staging=$(mktemp -d "$cache/.staging.XXXXXX")
  trap 'rm -rf "$staging"' EXIT
  "$installer" "$staging/$name"
  is_complete "$staging/$name/bin" || fail "the install lacks $(missing_from "$staging/$name/bin")"

  if [[ -e $cache/$name ]] && ! is_complete "$cache/$name/bin"; then
    rm -rf "${cache:?}/$name"
  fi
  # One rename publishes the install. It fails, harmlessly, if another caller was first.
  mv "$staging/$name" "$cache/" 2>/dev/null || is_complete "$cache/$name/bin" ||
    fail "could not create $cache/$name"
  rm -rf "$staging"
}
