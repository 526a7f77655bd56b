{{- /* The rules are those of manifests/, which `make chart` copies to files/rbac. */}}
{{- $name := include "berth.fullname" . }}
{{- $config := include "berth.config" . | fromYaml }}
{{- $files := list "base" }}
{{- $byPlugin := dict "Coscheduling" "coscheduling" "DefaultPreemption" "preemption" "DynamicResources" "dynamic-resources" "Open-Local" "open-local" "FloatingIP" "floating-ip" "KubeCluster" "kube-cluster" "Queues" "queues" }}
{{- range include "berth.pluginsIn" $config | splitList " " }}
  {{- with get $byPlugin . }}{{ $files = append $files . }}{{ end }}
{{- end }}
{{- /* By namespace, with "" for the whole cluster. */}}
{{- $rules := dict "" .Values.extraRules }}
{{- $forPeople := dict }}
{{- range $file := $files }}
  {{- range $.Files.Get (printf "files/rbac/%s.yaml" $file) | splitList "\n---" }}
    {{- $role := fromYaml . }}
    {{- range $rule := $role.rules }}
      {{- $namespace := $role.metadata.namespace | default "" }}
      {{- if eq (toString $rule.resourceNames) "[berth]" }}
        {{- $namespace = $config.leaderElection.resourceNamespace }}
        {{- $_ := set $rule "resourceNames" (list $config.leaderElection.resourceName) }}
      {{- end }}
      {{- if $.Values.shadow.enabled }}
        {{- /* Only KubeCluster's controller reads a cluster's files and keys, and a shadow runs none. */}}
        {{- $_ := set $rule "verbs" (has "watch" $rule.verbs | ternary (list "list" "watch") list) }}
        {{- if has "secrets" (default list $rule.resources) }}{{ $_ := set $rule "verbs" list }}{{ end }}
      {{- end }}
      {{- if and $rule.verbs $rule.nonResourceURLs }}
        {{- $_ := set $forPeople (trimPrefix "berth" $role.metadata.name) $role.rules }}
      {{- else if $rule.verbs }}
        {{- $_ := set $rules $namespace (append (get $rules $namespace | default list) $rule) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" . | nindent 2 }}
{{- range $namespace, $own := $rules }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" $name "labels" (include "berth.labels" $ | fromYaml) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $own | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- range $suffix, $own := $forPeople }}
---
# For people who call berth over HTTPS. Nobody is bound to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}{{ $suffix }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
rules: {{- toYaml $own | nindent 2 }}
{{- end }}
