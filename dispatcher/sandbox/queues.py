"""Manifests for a simple queue setup."""

from dispatcher.install.queues import (
    FLAVOR,
    cluster_queue,
    fleet,
    kueue,
    local_queue,
    namespace,
    worker,
)

__all__ = ["FLAVOR", "cluster_queue", "fleet", "kueue", "local_queue", "namespace", "worker"]
