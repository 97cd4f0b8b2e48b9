"""Tells the hub's scheduler whether any worker has room for a Workload."""
