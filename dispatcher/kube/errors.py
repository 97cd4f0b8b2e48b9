"""The ways in which a call to an API server fails. Each asks something else of the caller."""


class KubeError(Exception):
    pass


class Unavailable(KubeError):
    """No verdict arrived. A write may have landed, or may still."""


class WebhookFailed(Unavailable):
    """The server could not call an admission webhook, so this attempt is sure not to land."""


class Refused(KubeError):
    """The server said no, and would again."""


class Forbidden(Refused):
    """The server does not know who asks, or they may not do this."""


class Unauthorized(Forbidden):
    """The server does not know who asks. A fresh token may change that."""


class NotFound(Refused):
    pass


class Conflict(KubeError):
    """The object is not as it was read: changed, gone, or there already. Decide again."""


class Expired(KubeError):
    """The server no longer has the history that a watch or a paged list needs."""
