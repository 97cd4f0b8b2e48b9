"""The controllers that both programs run: admission, the life cycle of jobs, queue status."""
