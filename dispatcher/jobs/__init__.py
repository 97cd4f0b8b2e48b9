"""One small adapter per job kind. Pure."""
