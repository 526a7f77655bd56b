#!/bin/bash
set -euo pipefail

say() { echo "kubecluster: $*" >&2; }

fail() {
  say "$*"
  [[ ! -w /dev/termination-log ]] || echo "$*" >/dev/termination-log
  exit 1
}

# Unlike a plain sleep, this lets a signal's trap run at once.
pause() {
  sleep "$1" &
  wait $!
}
