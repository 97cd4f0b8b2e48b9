"""The API client, watch caches, work queues and leader election. Nothing here knows of jobs."""
