"""The dispatch protocol."""
