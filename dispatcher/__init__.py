"""What the manager, the agent and the command line are built from."""
