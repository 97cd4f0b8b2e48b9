"""The actions that a pure decision can return. A controller performs them."""

from collections.abc import Sequence
from typing import Literal

from dispatcher.api.meta import Instant, Model, Object


class Create(Model, frozen=True):
    object: Object


class Update(Model, frozen=True):
    """Write metadata and spec, if the object is still the version that was read."""

    object: Object
    # This empties `managedFields`, which makes this write and all later ones cheaper. It is only
    # for an object that nobody will apply server-side, since an apply could then remove no field.
    stops_field_tracking: bool = False


class UpdateStatus(Model, frozen=True):
    """Write the status, if the object is still the version that was read."""

    object: Object


class Delete(Model, frozen=True):
    """Delete this very object; with `unchanged`, only at the version that was read."""

    object: Object
    unchanged: bool = False
    propagation: Literal["Background", "Foreground"] = "Background"


Write = Create | Update | UpdateStatus | Delete


class Assembled:
    """Marks an object that is put together from stored ones, so that a write of it is several."""

    __slots__ = ()

    def split(self, write: Write) -> Sequence[Write]:
        raise NotImplementedError


def stored_writes(write: Write) -> Sequence[Write]:
    return write.object.split(write) if isinstance(write.object, Assembled) else (write,)


class Deferred(Model, frozen=True):
    """A write that only informs people. It waits a moment, in case events overtake it."""

    write: Write


class Wait(Model, frozen=True):
    """Do nothing until something changes, or until the time `until`."""

    until: Instant | None = None


Action = Write | Deferred | Wait


# This alias keeps the name of the first release working.
Later = Deferred
