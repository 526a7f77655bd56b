#!/usr/bin/env bash
# Runs libFuzzer on configurations, manifests, CEL and extenders' replies, for $1 seconds. It needs a C++ compiler.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." >/dev/null && pwd)
cache=${BERTH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/berth}/fuzz
mkdir -p "$cache/corpus"
cp "$root/src/simulate/tests/everything.yaml" "$root"/config/*.yaml "$cache/corpus"
split -l 1 "$root/src/simulate/tests/seeds.txt" "$cache/corpus/seed-"
cp "$root/Cargo.lock" "$root/fuzz"

RUSTFLAGS="--cfg fuzzing -Cpasses=sancov-module"
for option in level=4 inline-8bit-counters pc-table trace-compares; do
  RUSTFLAGS+=" -Cllvm-args=-sanitizer-coverage-$option"
done
export RUSTFLAGS
# With a target named, build scripts do not get the flags.
exec cargo test --manifest-path "$root/fuzz/Cargo.toml" --target-dir "$cache/target" \
  --target "$(rustc --print host-tuple)" --test simulate -- \
  "$cache/corpus" -max_total_time="${1:-300}" -timeout=20 -artifact_prefix="$cache/"
