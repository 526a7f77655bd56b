{{- if .Values.monitoring.enabled }}
{{- $name := include "berth.fullname" . }}
{{- $reader := printf "%s-metrics-reader" $name }}
{{- $metadata := include "berth.metadata" . | fromYaml }}
{{- $selectable := mergeOverwrite (dict "labels" (deepCopy .Values.monitoring.labels)) $metadata }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- toYaml $selectable | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "berth.selector" . | nindent 6 }}
  endpoints:
{{- if .Values.shadow.enabled }}
    - {port: http, interval: 30s}
{{- else }}
    - port: https
      scheme: https
      interval: 30s
      authorization:
        credentials: {name: {{ $reader }}, key: token}
      tlsConfig:
        insecureSkipVerify: true
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- toYaml $selectable | nindent 2 }}
spec: {{- (.Files.Get "files/rules.yaml" | replace `job="berth"` (printf "job=%q" $name) | fromYaml).spec | toYaml | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- mergeOverwrite (deepCopy $metadata) (dict "name" (printf "%s-dashboard" $name) "labels" (dict "grafana_dashboard" "1")) | toYaml | nindent 2 }}
data:
  berth.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- $_ := set $metadata "name" $reader }}
---
# Prometheus scrapes with a token that can do nothing else, because it cannot verify berth's self-signed
# certificate.
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $metadata | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata: {{- toYaml $metadata | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ $reader }}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- omit $metadata "namespace" | toYaml | nindent 2 }}
rules: {{- (.Files.Get "files/rbac/prometheus.yaml" | fromYaml).rules | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- omit $metadata "namespace" | toYaml | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $reader }}}
subjects:
  - {kind: ServiceAccount, name: {{ $reader }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- end }}
