"""Relays a job's log from its worker, through the hub's API server."""
