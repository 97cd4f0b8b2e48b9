"""Typed Kubernetes objects and hubq's configuration. The CRDs are generated from these."""
