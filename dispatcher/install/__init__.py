"""Builds and applies the manifests that hubq needs in a cluster."""
