"""Checks that no finished index runs again, and that no failure is forgotten."""

from collections import defaultdict

from dispatcher.api import names
from dispatcher.api.documents import dig
from tests.simulation.controllers import INDEX, index_of, indexes_in
from tests.simulation.server import SUBMISSION, owners_of, uid_of


class Progress:
    def __init__(self, world, referee):
        self._world, self._referee = world, referee
        # By submission and then by UID, the last state of each Job of it on any cluster.
        self._jobs = defaultdict(dict)
        for server in world.servers:
            server.observers.append(self._on_change)

    def _on_change(self, change):
        _, plural, old, new = change
        labels = dig(new, "metadata.labels", {})
        if plural == "jobs" and new:
            self._jobs[labels[SUBMISSION]][uid_of(new)] = new
        elif plural == "pods" and old is None and INDEX in labels:
            self._check(new, self._jobs[labels[SUBMISSION]])

    def _check(self, pod, jobs):
        """A run that the hub has given up on binds nobody, beyond what the hub had seen of it."""
        own, layout = jobs[owners_of(pod)[0]], self._world.layout
        is_excused = layout.mixes_releases or names.START_AFRESH in own["metadata"]["annotations"]
        if is_excused or self._referee.is_void(own):
            return
        for job in (each for each in jobs.values() if not self._referee.is_void(each)):
            if index_of(pod) in indexes_in(dig(job, "status.completedIndexes", "")):
                self._world.fail(f"progress: {pod['metadata']['name']} runs a finished index again")
            if dig(job, "status.failed", 0) > dig(own, "status.failed", 0) and job is not own:
                self._world.fail(f"progress: {own['metadata']['name']} has forgotten a failure")
