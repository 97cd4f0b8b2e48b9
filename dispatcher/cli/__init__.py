"""The `hubq` command: one module per subcommand."""
