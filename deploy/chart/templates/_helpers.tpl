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

{{/* Those of `entries` whose `when` names only `features`, or also the feature of one of `kinds`. */}}
{{- define "hubq.chosen" -}}
{{- $chosen := list -}}
{{- range $entry := .entries -}}
{{- $lacking := list -}}
{{- range $entry.when }}{{ if not (has . $.features) }}{{ $lacking = append $lacking . }}{{ end }}{{ end -}}
{{- if not $lacking }}{{ $chosen = append $chosen (omit $entry "when") }}{{ end -}}
{{- range $.kinds -}}
{{- if deepEqual $lacking (list .feature) -}}
{{- $filled := omit $entry "when" | toJson | replace "$GROUP" .group | replace "$VERSION" .version | replace "$KIND" .kind | replace "$PLURAL" .plural -}}
{{- $chosen = append $chosen (fromJson $filled) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- uniq $chosen | toJson -}}
{{- end -}}

{{/* The kinds of job that a configuration adds. */}}
{{- define "hubq.ownKinds" -}}
{{- $listed := list -}}
{{- range dig "hubq" "kinds" list . -}}
{{- $name := printf "%s.%s.%s/%s" .kind (base .apiVersion) (dir .apiVersion) (.plural | default "") -}}
{{- $listed = append $listed (dict "feature" "declaredKind" "name" $name) -}}
{{- end -}}
{{- range dig "multiKueue" "externalFrameworks" list . -}}
{{- $listed = append $listed (dict "feature" "sentKind" "name" .name) -}}
{{- end -}}
{{- range dig "integrations" "externalFrameworks" list . -}}
{{- $listed = append $listed (dict "feature" "ownQueueingKind" "name" .) -}}
{{- end -}}
{{- range $listed -}}
{{- $halves := splitn "/" 2 .name -}}
{{- $parts := splitn "." 3 $halves._0 -}}
{{- $stem := regexReplaceAll "([^aeiou])y$" (lower $parts._0) "${1}ie" -}}
{{- $usual := printf "%ss" (regexReplaceAll "(s|x|ch|sh)$" $stem "${1}e") -}}
{{- $_ := mergeOverwrite . (dict "kind" $parts._0 "version" $parts._1 "group" $parts._2 "plural" ($halves._1 | default $usual)) -}}
{{- end -}}
{{- toJson $listed -}}
{{- end -}}

{{/* Values that are reused from an earlier release have no `history`. */}}
{{- define "hubq.hasHistory" -}}
{{- if and (eq (toString .Values.role) "hub") (.Values.history | default dict).enabled }}true{{ end -}}
{{- end -}}
