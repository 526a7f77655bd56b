{{/* The plugins that are on unless a profile disables them. */}}
{{- define "berth.defaultPlugins" -}}
Coscheduling DefaultPreemption DynamicResources Open-Local PodSpread
{{- end }}

{{/* Takes the root and a scheduler name. */}}
{{- define "berth.profile" -}}
{{- $values := (first .).Values }}
{{- $name := last . }}
{{- $plugins := deepCopy $values.plugins }}
{{- $args := deepCopy $values.pluginArgs }}
{{- if has "volcano" $values.standInFor }}
  {{- if not $plugins.Coscheduling }}{{ fail "standInFor volcano needs plugins.Coscheduling" }}{{ end }}
  {{- $_ := set $plugins "Queues" (or $plugins.Queues (ne $name "default-scheduler")) }}
  {{- $args = mergeOverwrite (dict "Coscheduling" (dict "manageVolcanoGroups" true)) $args }}
{{- end }}
{{- with $values.nodePool }}
  {{- $expressions := list }}
  {{- range $key, $value := . }}
    {{- $expressions = append $expressions (dict "key" $key "operator" "In" "values" (list $value)) }}
  {{- end }}
  {{- $required := dict "nodeSelectorTerms" (list (dict "matchExpressions" $expressions)) }}
  {{- $added := dict "addedAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" $required) }}
  {{- $args = mergeOverwrite $args (dict "NodeAffinity" $added) }}
{{- end }}
{{- $enabled := list }}
{{- range list "Coscheduling" "PodSpread" "Open-Local" "KubeCluster" "FloatingIP" "Queues" }}
  {{- if get $plugins . }}{{ $enabled = append $enabled (dict "name" .) }}{{ end }}
{{- end }}
{{- $disabled := list }}
{{- range include "berth.defaultPlugins" . | splitList " " }}
  {{- if not (get $plugins .) }}{{ $disabled = append $disabled (dict "name" .) }}{{ end }}
{{- end }}
{{- $pluginConfig := list }}
{{- range $plugin, $own := $args }}
  {{- $pluginConfig = append $pluginConfig (dict "name" $plugin "args" $own) }}
{{- end }}
{{- $multiPoint := dict "enabled" $enabled "disabled" $disabled }}
{{- toYaml (dict "schedulerName" $name "plugins" (dict "multiPoint" $multiPoint) "pluginConfig" $pluginConfig) }}
{{- end }}

{{/* The whole configuration, with its Lease spelled out. */}}
{{- define "berth.config" -}}
{{- $config := deepCopy .Values.config }}
{{- if kindIs "string" $config }}
  {{- $config = fromYaml $config }}
  {{- with $config.Error }}{{ fail (printf "config is not YAML: %s" .) }}{{ end }}
{{- end }}
{{- if $config.profiles }}
  {{- if or .Values.nodePool .Values.pluginArgs }}
    {{- fail "config has profiles, which would replace nodePool and pluginArgs; put those in the profiles" }}
  {{- end }}
{{- else }}
  {{- $profiles := list }}
  {{- $names := append .Values.standInFor .Values.schedulerName | join " " | replace "kube-scheduler" "default-scheduler" }}
  {{- range splitList " " $names | uniq }}
    {{- $profiles = append $profiles (include "berth.profile" (list $ .) | fromYaml) }}
  {{- end }}
  {{- $_ := set $config "profiles" $profiles }}
{{- end }}
{{- $lease := .Values.schedulerName }}
{{- range $config.profiles }}
  {{- if eq (.schedulerName | default "default-scheduler") "default-scheduler" }}{{ $lease = "kube-scheduler" }}{{ end }}
{{- end }}
{{- $election := dict "resourceName" $lease "resourceNamespace" "kube-system" }}
{{- $head := dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration" "leaderElection" $election }}
{{- mergeOverwrite $head $config | toYaml }}
{{- end }}

{{/* Takes a configuration. Gives the names of the plugins that some profile runs, with spaces between. */}}
{{- define "berth.pluginsIn" -}}
{{- $all := list }}
{{- range .profiles }}
  {{- $on := include "berth.defaultPlugins" . | splitList " " }}
  {{- range dig "plugins" "multiPoint" "disabled" list . }}
    {{- $on = eq .name "*" | ternary list (without $on .name) }}
  {{- end }}
  {{- range .plugins }}{{ range .enabled }}{{ $on = append $on .name }}{{ end }}{{ end }}
  {{- $all = concat $all $on }}
{{- end }}
{{- uniq $all | join " " }}
{{- end }}
