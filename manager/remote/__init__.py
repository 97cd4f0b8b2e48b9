"""One live connection to a worker. `executor` makes all of the protocol's writes there."""
