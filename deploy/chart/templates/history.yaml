{{- if include "hubq.hasHistory" . }}
{{- $history := .Values.history }}
{{- $storage := $history.storage | default dict }}
{{- $selector := dict "app.kubernetes.io/name" "hubq" "app.kubernetes.io/component" "hubq-history" }}
{{- $labels := merge (deepCopy $selector) (include "hubq.labels" . | fromYaml) }}
{{- $folder := dig "hubq" "history" "databaseFile" "/var/lib/hubq/history.db" .Values.config | dir }}
{{- if not $history.databaseSecret }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: hubq-history
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ $storage.size | default "10Gi" | quote }}}}
  {{- with $storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
---
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: hubq-history
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: history, port: 443, targetPort: history}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hubq-history
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  # Two must never have one SQLite file open from different nodes.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (deepCopy $selector) .Values.podLabels | toJson }}
      annotations:
        hubq.dev/config-checksum: {{ include "hubq.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: hubq-history
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        {{- if not $history.databaseSecret }}
        fsGroup: 65532
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: hubq-history
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [hubq-history]
          args: [--config, /etc/hubq/config.yaml]
          env:
            {{- with $history.databaseSecret }}
            - name: HUBQ_HISTORY_DATABASE_URL
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: url}}
            {{- else }}
            - {name: SQLITE_TMPDIR, value: {{ quote $folder }}}
            {{- end }}
          ports:
            - name: history
              containerPort: {{ include "hubq.port" (dig "hubq" "history" "bindAddress" ":9444" .Values.config) }}
          readinessProbe:
            tcpSocket: {port: history}
          resources: {{ $history.resources | default .Values.resources | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/hubq, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if not $history.databaseSecret }}
            - {name: data, mountPath: {{ quote $folder }}}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: hubq-manager}}
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        {{- if not $history.databaseSecret }}
        - {name: data, persistentVolumeClaim: {claimName: hubq-history}}
        {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- range $key := list "nodeSelector" "tolerations" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
{{- end }}
