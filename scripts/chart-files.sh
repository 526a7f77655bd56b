#!/usr/bin/env bash
# Copies what the chart shares with manifests/ into the folder $1. Helm reads no file from outside a chart.
set -euo pipefail

files=${1:?usage: chart-files.sh FOLDER}
manifests=${BASH_SOURCE[0]%/*}/../manifests
mkdir -p "$files/rbac"
for rights in "$manifests"/base/rbac.yaml "$manifests"/components/*/rbac.yaml; do
  folder=${rights%/*}
  cp "$rights" "$files/rbac/${folder##*/}.yaml"
done
cp "$manifests"/base/flow-schemas.yaml "$manifests"/components/prometheus/{rules.yaml,dashboard.json} "$files"
