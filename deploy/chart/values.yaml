# hub runs hubq-manager, and worker runs hubq-agent. A cluster has one of the two.
role: ""

image:
  # Build it from deploy/Dockerfile, and push it to where the cluster can pull it.
  repository: hubq
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Kueue Configuration: see docs/reference/configuration.md. Its namespace is that of the release.
config: {}

otlp:
  # Traces go there, as in http://jaeger.tracing:4318. With none, nothing is traced.
  endpoint: ""
  # Or grpc.
  protocol: http/protobuf

history:
  # On a hub: keep a history of jobs. Its other settings are under config.hubq.history.
  enabled: false
  # A Secret whose key `url` names a PostgreSQL database. With none, SQLite is used on a volume.
  databaseSecret: ""
  # That volume outlives the release.
  storage: {size: 10Gi, className: ""}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

crds:
  # Set this to false where Kueue's own CRDs are to stay.
  install: true

# One leads, and all serve the webhook.
replicas: 2

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

service:
  # That of the webhook and the log relay.
  port: 443

serviceMonitor:
  # Needs the Prometheus operator's CRDs.
  enabled: false
  interval: 30s
  labels: {}

env: []
podLabels: {}
podAnnotations: {}
# For a certificate in config.webhook.certDir, or the files that an exec plugin needs.
volumes: []
volumeMounts: []
# For a cloud identity, which a worker's exec plugin may need.
serviceAccountAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
