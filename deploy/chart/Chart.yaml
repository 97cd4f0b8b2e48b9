apiVersion: v2
name: hubq
description: A multi-cluster job dispatcher for Kubernetes that speaks Kueue's API
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
