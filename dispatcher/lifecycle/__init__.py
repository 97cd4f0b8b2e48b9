"""Decides what a job and its Workload need next, in any cluster. This package does no I/O."""
