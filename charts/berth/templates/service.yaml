{{- $port := ternary "http" "https" .Values.shadow.enabled }}
# For metrics. Scheduling does not pass through it.
apiVersion: v1
kind: Service
metadata: {{- include "berth.metadata" . | nindent 2 }}
spec:
  selector: {{- include "berth.selector" . | nindent 4 }}
  ports:
    - name: {{ $port }}
      port: {{ ternary 10251 10259 .Values.shadow.enabled }}
      targetPort: {{ $port }}
