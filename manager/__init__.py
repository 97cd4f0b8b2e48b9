"""`hubq-manager`: queues jobs on the hub and dispatches them to workers."""
