"""The error that the sandbox raises."""


class SandboxError(Exception):
    """The message says what failed, and where to read more."""
