# The H100 nodes of the sandbox, and the racks that they stand in.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata:
  name: racks
spec:
  levels:
    - nodeLabel: sandbox.hubq.dev/rack
    - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: h100
spec:
  topologyName: racks
  nodeLabels:
    sandbox.hubq.dev/kind: h100
  tolerations:
    - {key: sandbox.hubq.dev/reserved, operator: Exists}
