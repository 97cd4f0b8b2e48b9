apiVersion: v1
kind: Service
metadata:
  name: {{ include "hubq.program" . }}-webhook
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "hubq.labels" . | nindent 4 }}
spec:
  selector: {{- include "hubq.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: {{ .Values.service.port }}, targetPort: webhook}
    {{- with include "hubq.metricsPort" . }}
    - {name: metrics, port: {{ . }}, targetPort: metrics}
    {{- end }}
{{- if .Values.serviceMonitor.enabled }}
{{- $_ := include "hubq.metricsPort" . | required "a ServiceMonitor needs config.metrics.bindAddress" }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "hubq.program" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (include "hubq.labels" . | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  jobLabel: app.kubernetes.io/component
  selector:
    matchLabels: {{- include "hubq.selector" . | nindent 6 }}
  endpoints:
    - {port: metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
