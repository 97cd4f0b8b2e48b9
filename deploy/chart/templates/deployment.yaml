{{- $program := include "hubq.program" . }}
{{- $config := .Values.config }}
{{- $health := include "hubq.port" (dig "health" "healthProbeBindAddress" ":8081" $config) }}
{{- if and (gt (int .Values.replicas) 1) (not (dig "leaderElection" "leaderElect" true $config)) }}
{{- fail "several replicas need config.leaderElection.leaderElect, or each hands out the same quota" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $program }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "hubq.labels" . | nindent 4 }}
data:
  config.yaml: {{ include "hubq.config" . | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $program }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "hubq.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if not (dig "leaderElection" "leaderElect" true $config) }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "hubq.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "hubq.selector" . | fromYaml) .Values.podLabels | toJson }}
      annotations:
        hubq.dev/config-checksum: {{ include "hubq.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $program }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ $program }}
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [{{ $program }}]
          args: [--config, /etc/hubq/config.yaml]
          env:
            {{- with .Values.otlp.endpoint }}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
            - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: {{ quote $.Values.otlp.protocol }}}
            {{- end }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: webhook, containerPort: {{ dig "webhook" "port" 9443 $config }}}
            {{- with include "hubq.metricsPort" . }}
            - {name: metrics, containerPort: {{ . }}}
            {{- end }}
          {{- with $health }}
            - {name: health, containerPort: {{ . }}}
          livenessProbe:
            httpGet:
              path: /{{ dig "health" "livenessEndpointName" "healthz" $config | trimPrefix "/" }}
              port: health
            initialDelaySeconds: 15
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /{{ dig "health" "readinessEndpointName" "readyz" $config | trimPrefix "/" }}
              port: health
            periodSeconds: 5
            timeoutSeconds: 5
          {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/hubq, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: config, configMap: {name: {{ $program }}}}
        # Keys pass through a file on their way into TLS. This keeps them off the node's disk.
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "hubq.selector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $program }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "hubq.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "hubq.selector" . | nindent 6 }}
{{- end }}
