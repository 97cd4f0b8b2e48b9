"""What hub and workers both run: admission, the job life cycle, queue status, the webhook."""
