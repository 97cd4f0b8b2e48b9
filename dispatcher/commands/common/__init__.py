"""What the commands share: options, the connection, output, and lookups on the hub."""
