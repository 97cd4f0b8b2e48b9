"""The sandbox's one error."""


class SandboxError(Exception):
    """The message says what failed, and where to read more."""
