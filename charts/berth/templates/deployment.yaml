{{- $isShadow := .Values.shadow.enabled }}
{{- $port := ternary "http" "https" $isShadow }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" . | nindent 2 }}
spec:
  replicas: {{ ternary 1 .Values.replicas $isShadow }}
  # An old replica stops only once a new one has warm caches.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "berth.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.labels" . | nindent 8 }}
      annotations:
        # So that a change rolls the Deployment.
        checksum/config: {{ include "berth.config" . | sha256sum }}
    spec:
      serviceAccountName: {{ include "berth.fullname" . }}
      {{- if not $isShadow }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      {{- end }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      # Preferences, so that a cluster of one node or zone still runs both.
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "berth.selector" $ | nindent 14 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: berth
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - {{ ternary "shadow" "run" $isShadow }}
            - --config=/etc/berth/config.yaml
            # A shadow serves only probes and counts. The scheduler's plain port is for `berth ui`.
            - --listen={{ ternary "0.0.0.0" "127.0.0.1" $isShadow }}:10251
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: {{ $port }}
              containerPort: {{ ternary 10251 10259 $isShadow }}
          livenessProbe:
            httpGet: {path: /livez, port: {{ $port }}, scheme: {{ upper $port }}}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: {{ $port }}, scheme: {{ upper $port }}}
            periodSeconds: 5
            timeoutSeconds: 5
          # So that `kubectl describe pod` shows why berth exited.
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/berth
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: {{ include "berth.fullname" . }}
