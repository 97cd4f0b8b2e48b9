"""The `hubq` command: its subcommands' options, help and errors."""
