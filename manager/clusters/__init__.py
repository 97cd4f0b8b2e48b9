"""Keeps one connection to each MultiKueueCluster, and serves `doctor` and `leave` for it."""
