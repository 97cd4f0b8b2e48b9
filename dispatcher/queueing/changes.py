"""Tells the updates that concern scheduling from those that only change a queue's counters."""

from dispatcher.api import names
from dispatcher.api.core import Namespace
from dispatcher.api.meta import Object
from dispatcher.api.queues import ClusterQueue, Cohort, LocalQueue

_QUOTA_ANNOTATIONS = (names.QUOTA_FROM, names.SHRUNK_AT, names.SHARE_BEFORE, names.NODE_FIT)


def matters(old: Object, new: Object) -> bool:
    """True if an update of a setup object changes more than a queue's counters."""
    if any(old.annotations.get(key) != new.annotations.get(key) for key in _QUOTA_ANNOTATIONS):
        return True
    if old.unreadable != new.unreadable:
        return True
    if isinstance(old, Namespace):
        return old.labels != new.labels
    if isinstance(old, ClusterQueue | LocalQueue | Cohort):
        return (old.spec, old.deleting) != (getattr(new, "spec", None), new.deleting)
    return True
