"""One seed: mischief, then peace, in which everything must come to an end and to rest."""

import logging
from unittest.mock import patch

import anyio

from dispatcher.control import catch_up
from dispatcher.kube.tasks import first_of
from tests.simulation import loop
from tests.simulation.faults import faults_for
from tests.simulation.index import checking_the_index
from tests.simulation.people import People
from tests.simulation.referee import Referee
from tests.simulation.world import Violation, World

MISCHIEF_SECONDS = 20
PATIENCE_SECONDS = 900
QUIET_SECONDS = 11


async def at_random(world, people, faults=None):
    random, faults = world.random, faults or faults_for(world.layout)

    async def later(deed, *arguments, within=MISCHIEF_SECONDS):
        await anyio.sleep(random.uniform(0, within))
        await deed(*arguments)

    async def close_together(fault):
        """Faults do most harm to a job that is just on the move."""
        async with anyio.create_task_group() as pair:
            pair.start_soon(lambda: later(fault, world, within=0.3))
            for _ in range(random.randint(0, 3)):
                pair.start_soon(lambda: later(people.do_something, within=2))

    async with anyio.create_task_group() as tasks:
        for _ in range(random.randint(1, 3)):
            tasks.start_soon(lambda: later(people.submit, world.hub, within=4))
        for twin in world.hubs[1:]:
            tasks.start_soon(later, people.submit, twin)
        for _ in range(random.randint(0, 2)):
            tasks.start_soon(later, people.do_something)
        # Few kinds at a time, so that they recur and meet.
        for fault in random.choices(random.choices(faults, k=3), k=random.randint(1, 4)):
            tasks.start_soon(later, close_together, fault)


class _Bugs(logging.Handler):
    """A process logs a bug and goes on. Here that fails the run."""

    def __init__(self):
        super().__init__()
        self.errors = []

    def emit(self, record):
        if record.exc_info:
            self.errors.append(record.exc_info[1])


def simulate(seed, settings=None, mischief=at_random, story=None, layout=None):
    """Raises Violation, or what a process died of. `story` is filled with every write and fault."""

    async def main():
        world = World(seed, settings or {}, layout)
        world.story = [] if story is None else story
        referee = Referee(world)
        async with anyio.create_task_group() as tasks:
            for process in world.processes:
                tasks.start_soon(process.run)
            tasks.start_soon(_play, world, referee, mischief)
            await world.over.wait()
            for process in world.processes:
                process.kill()
            tasks.cancel_scope.cancel()
        return world.failures

    logging.disable(logging.WARNING)
    survived = _Bugs()
    logging.getLogger().addHandler(survived)
    try:
        # Half of the seeds with a standby catch up as a large hub does.
        large = 1 if seed % 10 == 1 else catch_up.LARGE
        with patch.object(catch_up, "LARGE", large), checking_the_index():
            failures = loop.run(main)
    except ExceptionGroup as bugs:
        raise first_of(bugs) from None
    finally:
        logging.disable(logging.NOTSET)
        logging.getLogger().removeHandler(survived)
    for bug in survived.errors[:1]:
        raise bug
    if failures:
        raise Violation(f"seed {seed}, {failures[0]}")


async def _play(world, referee, mischief):
    people = world.people = People(world, referee)
    async with anyio.create_task_group() as routine:
        checks = referee.check_isolation, referee.containment.check, referee.dependencies.check
        routine.start_soon(_every_second, *checks, people.approve_checks)
        if world.layout.groups:
            routine.start_soon(_look_after_groups, world, people)
        await anyio.sleep(0.5)
        await mischief(world, people)
        world.tell("peace")
        await _convergence(world, people, referee)
        routine.cancel_scope.cancel()
    world.over.set()


async def _every_second(*chores):
    while True:
        await anyio.sleep(1)
        for chore in chores:
            chore()


async def _look_after_groups(world, people):
    while True:
        await anyio.sleep(world.random.choice([0.1, 0.1, 2]))
        await people.workflows.look()


async def _convergence(world, people, referee):
    deadline = world.now() + PATIENCE_SECONDS
    while world.now() < deadline:
        people.mend()
        left = [*referee.unfinished_business(), *people.workflows.unfinished]
        if not left and world.now() - referee.last_write >= QUIET_SECONDS:
            # The first release records nothing, and may be the one that runs in the end.
            is_recorded = world.history and not world.layout.mixes_releases
            if not (left := list(world.history.unfinished_business()) if is_recorded else []):
                return
        await anyio.sleep(2)
    world.fail(f"convergence: {', '.join(left) or 'the writes never end'}")
