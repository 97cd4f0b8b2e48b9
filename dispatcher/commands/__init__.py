"""What the `hubq` commands do. `dispatcher.cli` imports one only to run it, for a fast --help."""
