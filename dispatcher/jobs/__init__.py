"""One small adapter for each kind of job. This package does no I/O."""
