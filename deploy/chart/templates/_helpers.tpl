{{/* Names are fixed, since the programs and the hubq command find things by them. */}}
{{- define "hubq.program" -}}
{{- $programs := dict "hub" "hubq-manager" "worker" "hubq-agent" -}}
{{- get $programs (toString .Values.role) | required "set role to hub or worker" -}}
{{- end -}}

{{- define "hubq.selector" -}}
app.kubernetes.io/name: hubq
app.kubernetes.io/component: {{ include "hubq.program" . }}
{{- end -}}

{{- define "hubq.labels" -}}
{{ include "hubq.selector" . }}
app.kubernetes.io/instance: {{ quote .Release.Name }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
hubq.dev/chart-role: {{ .Values.role }}
{{- end -}}

{{- define "hubq.config" -}}
{{- if ne (dig "namespace" .Release.Namespace .Values.config) .Release.Namespace -}}
{{- fail "config.namespace must be the release's namespace: leave it out" -}}
{{- end -}}
{{- set (deepCopy .Values.config) "namespace" .Release.Namespace | toYaml -}}
{{- end -}}

{{/* A server's port, or nothing if its address is "0". */}}
{{- define "hubq.port" -}}
{{- if ne (toString .) "0" }}{{ splitList ":" . | last }}{{ end -}}
{{- end -}}

{{- define "hubq.metricsPort" -}}
{{- include "hubq.port" (dig "metrics" "bindAddress" ":8443" .Values.config) -}}
{{- end -}}

{{/* Those of `entries` whose `when` names only `features`. */}}
{{- define "hubq.chosen" -}}
{{- $chosen := list -}}
{{- range $entry := .entries -}}
{{- $wanted := true -}}
{{- range $entry.when }}{{ $wanted = and $wanted (has . $.features) }}{{ end -}}
{{- if $wanted }}{{ $chosen = append $chosen (omit $entry "when") }}{{ end -}}
{{- end -}}
{{- uniq $chosen | toJson -}}
{{- end -}}

{{/* Values that are reused from an earlier release have no `history`. */}}
{{- define "hubq.hasHistory" -}}
{{- if and (eq (toString .Values.role) "hub") (.Values.history | default dict).enabled }}true{{ end -}}
{{- end -}}
