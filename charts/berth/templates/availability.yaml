{{- if not .Values.shadow.enabled }}
{{- $name := include "berth.fullname" . }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "berth.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # A replica that is not ready must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "berth.selector" . | nindent 6 }}
{{- /* GKE admits a critical pod outside kube-system only under a quota. In kube-system one would cap other pods. */}}
{{- if and (hasPrefix "system-" .Values.priorityClassName) (ne .Release.Namespace "kube-system") }}
---
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "berth.metadata" . | nindent 2 }}
spec:
  hard:
    pods: "100"
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.priorityClassName }}]}
{{- end }}
{{- range .Files.Get "files/flow-schemas.yaml" | splitList "\n---" }}
{{- $schema := fromYaml . }}
{{- $_ := set $schema "metadata" (dict "name" (replace "berth" $name $schema.metadata.name) "labels" (include "berth.labels" $ | fromYaml)) }}
{{- range $schema.spec.rules }}
  {{- range .subjects }}{{ $_ := set . "serviceAccount" (dict "name" $name "namespace" $.Release.Namespace) }}{{ end }}
{{- end }}
---
{{ toYaml $schema }}
{{- end }}
{{- end }}
