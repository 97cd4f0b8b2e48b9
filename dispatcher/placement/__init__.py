"""Decides which worker runs a Workload, and how it moves to another. This package does no I/O."""
