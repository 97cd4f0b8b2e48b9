"""Starts a manager or an agent: its command line, servers, certificate and leader election."""
