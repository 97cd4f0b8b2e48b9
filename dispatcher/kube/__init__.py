"""Client, watch caches, work queues and leader election. Nothing here knows about jobs."""
