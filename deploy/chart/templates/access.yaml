{{- /* Accounts, roles, the webhook and the log relay, as `hubq install` makes them. */ -}}
{{- $program := include "hubq.program" . }}
{{- $config := .Values.config }}
{{- $features := dig "integrations" "frameworks" (list "batch/job") $config }}
{{- if hasKey (dig "objectRetentionPolicies" "workloads" dict $config) "afterDeactivatedByKueue" }}
{{- $features = append $features "deletesJobs" }}
{{- end }}
{{- if dig "resources" "deviceClassMappings" list $config }}
{{- $features = append $features "devices" }}
{{- end }}
{{- if dig "hubq" "logRelay" true $config }}
{{- $features = append $features "logRelay" }}
{{- end }}
{{- if include "hubq.hasHistory" . }}
{{- $features = append $features "history" }}
{{- end }}
{{- $kinds := include "hubq.ownKinds" $config | fromJsonArray }}
{{- $own := dict "declared" (dig "hubq" "kinds" list $config) "external" (dig "multiKueue" "externalFrameworks" list $config) }}
{{- if or $own.declared $own.external }}
{{- $features = append $features "ownKinds" }}
{{- end }}
{{- $entries := .Files.Get (printf "files/%s.yaml" .Values.role)
  | replace ".$NAMESPACE.svc" (printf ".%s.svc" .Release.Namespace)
  | replace "$NAMESPACE" (quote .Release.Namespace)
  | replace "$LEASE_HOME" (dig "leaderElection" "resourceNamespace" "" $config | default .Release.Namespace | quote)
  | replace "$LEASE_NAME" (dig "leaderElection" "resourceName" "" $config | default $program | quote)
  | fromYamlArray }}

{{- range include "hubq.chosen" (dict "entries" $entries "features" $features "kinds" $kinds) | fromJsonArray }}
{{- $_ := set .metadata "labels" (merge (include "hubq.labels" $ | fromYaml) (.metadata.labels | default dict)) }}
{{- range .webhooks | default (list .) }}
{{- if hasKey . "rules" }}
{{- $_ := set . "rules" (include "hubq.chosen" (dict "entries" .rules "features" $features "kinds" $kinds) | fromJsonArray) }}
{{- end }}
{{- end }}
{{- range .webhooks }}
{{- $_ := set .clientConfig.service "port" $.Values.service.port }}
{{- $_ := set . "matchConditions" (include "hubq.chosen" (dict "entries" .matchConditions "features" $features "kinds" $kinds) | fromJsonArray) }}
{{- /* The operator's selector can only narrow the one that spares kube-system and hubq itself. */}}
{{- $chosen := deepCopy ($config.managedJobsNamespaceSelector | default dict) }}
{{- $expressions := concat ($chosen.matchExpressions | default list) .namespaceSelector.matchExpressions }}
{{- $_ := set . "namespaceSelector" (set $chosen "matchExpressions" $expressions) }}
{{- end }}
{{- with dig "spec" "matchConstraints" dict . }}
{{- $_ := set . "resourceRules" (include "hubq.chosen" (dict "entries" .resourceRules "features" $features "kinds" $kinds) | fromJsonArray) }}
{{- end }}
{{- if and (eq .kind "ClusterRole") (eq .metadata.name "hubq-kinds") }}
{{- $_ := set .metadata "annotations" (dict "hubq.dev/kinds" (toJson $own)) }}
{{- end }}
{{- if eq .kind "APIService" }}
{{- $_ := set .spec.service "port" $.Values.service.port }}
{{- end }}
{{- if and (eq .kind "ServiceAccount") (eq .metadata.name $program) $.Values.serviceAccountAnnotations }}
{{- $_ := set .metadata "annotations" $.Values.serviceAccountAnnotations }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
