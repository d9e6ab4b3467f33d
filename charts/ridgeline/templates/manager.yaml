{{- $database := include "ridgeline.databaseSecret" . }}
{{- if and (gt (int .Values.replicas) 1) (not $database) }}
{{- fail "Several replicas need PostgreSQL. Set postgresql.urlSecret or postgresql.enabled." }}
{{- end }}
{{- $scheme := ternary "HTTPS" "HTTP" (hasKey (.Values.config.server | default dict) "tls_certificate") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ridgeline.labels" . | nindent 4 }}
data:
  config.toml: | {{- include "ridgeline.config" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ridgeline.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if gt (int .Values.replicas) 1 }}
  # A standby is not ready until it leads, so an update must not wait for one.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
  progressDeadlineSeconds: 2147483647
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "ridgeline.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ridgeline.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "ridgeline.config" . | sha256sum }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "8420"
    spec:
      serviceAccountName: {{ .Release.Name }}
      enableServiceLinks: false
      securityContext:
        runAsUser: {{ int .Values.runAsUser }}
        runAsGroup: {{ int .Values.runAsUser }}
        runAsNonRoot: {{ ne (int .Values.runAsUser) 0 }}
        fsGroup: {{ int .Values.runAsUser }}
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets:
        {{- range .Values.imagePullSecrets }}
        - name: {{ . }}
        {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "ridgeline.labels" . | nindent 20 }}
      containers:
        - name: manager
          image: {{ include "ridgeline.image" . }}
          env:
            - {name: RIDGE_CONFIG, value: /etc/ridgeline/config/config.toml}
            - {name: MPLCONFIGDIR, value: /tmp/matplotlib}
            {{- if $database }}
            - name: RIDGE_DATABASE
              valueFrom:
                secretKeyRef: {name: {{ $database }}, key: url}
            {{- end }}
          ports:
            - {name: http, containerPort: 8420}
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
          # Adopting many jobs, or migrating a large database, takes a while.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 20
            timeoutSeconds: 20
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/ridgeline/config}
            {{- range $number, $name := .Values.secrets }}
            - {name: secret-{{ $number }}, mountPath: /etc/ridgeline/secrets/{{ $name }}}
            {{- end }}
      volumes:
        - name: data
          {{- if $database }}
          emptyDir: {}
          {{- else if .Values.storage.hostPath }}
          hostPath: {path: {{ quote .Values.storage.hostPath }}, type: Directory}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ .Values.storage.existingClaim | default .Release.Name }}}
          {{- end }}
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: {{ .Release.Name }}}}
        {{- range $number, $name := .Values.secrets }}
        - {name: secret-{{ $number }}, secret: {secretName: {{ $name }}, defaultMode: 0440}}
        {{- end }}
{{- if not (or $database .Values.storage.hostPath .Values.storage.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ridgeline.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec: {{- include "ridgeline.claimSpec" . | nindent 2 }}
{{- end }}
