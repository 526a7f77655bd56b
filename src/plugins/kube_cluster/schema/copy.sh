#!/bin/sh
# Arguments: a name to wait for in DNS (or ''), how often to try, and the paths to copy.
set -eu
head=$1 tries=$2
shift 2

while [ -e /etc/kubecluster/ready ] && ! grep -q true /etc/kubecluster/ready; do
  echo "waiting for the pods to get nodes"
  sleep 2
done

copied=
for path in "$@"; do
  if [ -d "$path" ]; then
    cp -pR "$path" /mnt/share/
    copied=yes
  fi
done
if [ -z "$copied" ]; then
  echo "the image that berth's arg initImage names has none of: $*" >&2
  exit 1
fi

while [ -n "$head" ] && ! { getent hosts "$head" || nslookup "$head"; } >/dev/null 2>&1; do
  tries=$((tries - 1))
  if [ "$tries" -le 0 ]; then
    echo "$head did not appear in DNS" >&2
    exit 1
  fi
  echo "waiting for $head to appear in DNS"
  sleep 2
done
