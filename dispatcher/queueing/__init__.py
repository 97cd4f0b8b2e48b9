"""Decides who gets quota next, and whom to evict for that. This package does no I/O."""
