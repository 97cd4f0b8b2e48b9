"""Holds the fleet's index to what asking every worker would give."""

from unittest.mock import patch

from dispatcher.placement.candidates import Candidates
from dispatcher.placement.capacity.estimate import Room


def checking_the_index():
    promising = Candidates.promising

    def checked(candidates, workload, now, victims=()):
        """The check comes last, so a decision that stops early leaves others unasked."""
        named, shows_connecting = set(), False
        for worker in promising(candidates, workload, now, victims):
            named.add(worker.name)
            shows_connecting |= worker.connecting
            yield worker
        for worker in candidates.usable(workload, now):
            may_admit = worker.estimate(workload).room < Room.FULL
            assert shows_connecting or not worker.connecting, f"{worker.name} is connecting"
            assert worker.name in named or not may_admit, f"the index hides {worker.name}"

    return patch.object(Candidates, "promising", checked)
