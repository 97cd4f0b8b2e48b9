"""The actions that a pure decision can return. A controller performs them."""

from typing import Literal

from dispatcher.api.meta import Instant, Model, Object


class Create(Model, frozen=True):
    object: Object


class Update(Model, frozen=True):
    """Write metadata and spec, if the object is still the version that was read."""

    object: Object


class UpdateStatus(Model, frozen=True):
    """Write the status, if the object is still the version that was read."""

    object: Object


class Delete(Model, frozen=True):
    """Delete this very object; with `unchanged`, only at the version that was read."""

    object: Object
    unchanged: bool = False
    propagation: Literal["Background", "Foreground"] = "Background"


Write = Create | Update | UpdateStatus | Delete


class Deferred(Model, frozen=True):
    """A write that only informs people. It waits a moment, in case events overtake it."""

    write: Write


class Wait(Model, frozen=True):
    """Do nothing until something changes, or until the time `until`."""

    until: Instant | None = None


Action = Write | Deferred | Wait


# This alias keeps the name of the first release working.
Later = Deferred
