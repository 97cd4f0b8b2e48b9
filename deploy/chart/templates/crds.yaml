{{- if .Values.crds.install }}
{{- range .Files.Get "files/crds.yaml" | fromYamlArray }}
{{- $_ := set .metadata "labels" (include "hubq.labels" $ | fromYaml) }}
{{- /* Deleting a CRD would delete every queue and Workload. */}}
{{- $_ := set .metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
