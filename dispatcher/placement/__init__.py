"""Which worker runs a Workload, and how it moves to another. Pure."""
