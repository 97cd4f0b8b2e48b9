"""The code that the manager, the agent and the `hubq` command share."""
