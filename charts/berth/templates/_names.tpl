{{/* A shadow has names of its own, because a Deployment's selector cannot change. */}}
{{- define "berth.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-berth" .Release.Name) (contains "berth" .Release.Name) -}}
{{- $name = trunc 47 $name | trimSuffix "-" -}}
{{- ternary (printf "%s-shadow" (trimSuffix "-shadow" $name)) $name .Values.shadow.enabled -}}
{{- end }}

{{/* A shadow must not pass for a replica of a berth in the same namespace. */}}
{{- define "berth.selector" -}}
app.kubernetes.io/name: {{ ternary "berth-shadow" "berth" .Values.shadow.enabled }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "berth.labels" -}}
{{ include "berth.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "berth.metadata" -}}
name: {{ include "berth.fullname" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "berth.labels" . | nindent 2 }}
{{- end }}
