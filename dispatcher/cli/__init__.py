"""The entry point of the `hubq` command. The subcommands are in `dispatcher.commands`."""
