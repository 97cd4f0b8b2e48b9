"""A manager or an agent in the simulation: the real controllers, restarted whenever they die."""

import asyncio
import math
from collections import defaultdict
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from random import Random
from typing import NamedTuple

import anyio

from dispatcher.api import names
from dispatcher.api.config import parse
from dispatcher.kube.client import PING
from tests.simulation.builds import build
from tests.simulation.loop import OWNER
from tests.simulation.wire import Weather, Wire

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)


def clock(offset):
    loop = asyncio.get_running_loop()
    return lambda: EPOCH + timedelta(seconds=loop.time() + offset)


class Note(NamedTuple):
    """Who sent a request, when, and for how long each worker had then not answered its pings."""

    sender: "Process"
    sent: float
    silence: dict


class Process:
    def __init__(self, name, home, world, settings, clock_offsets):
        """Each life has one of the `clock_offsets`, as if it ran on another node."""
        self.name, self.home, self._settings = name, home, settings
        self.config, _ = parse(settings)
        self.is_manager = home in world.hubs
        self.weather = defaultdict(Weather)
        self.wires = {}
        self.parked = None
        self.webhook = None
        self.leading_since = math.inf
        # It dies once that many more of its writes have landed.
        self.writes_to_live = math.inf
        # Or as it sends that many more, and the last lands late.
        self.writes_to_send = math.inf
        self.writes_sent = 0
        self.downtime = 0.1
        self._world, self._clock_offsets = world, clock_offsets
        self._loop = asyncio.get_running_loop()
        self._life = anyio.CancelScope()
        self._dead = False
        self._pinged = {}

    async def run(self):
        while True:
            self._dead = False
            world, layout = self._world, self._world.layout
            code = build(
                layout.first_release or (layout.mixes_releases and world.random.random() < 0.5)
            )
            if layout.mixes_releases:
                world.tell(f"{self.name} runs {code.name} code")
            with anyio.CancelScope() as self._life:
                owned = OWNER.set(self)
                try:
                    await self._live(code)
                except* code.lost_leadership:
                    pass
                finally:
                    OWNER.reset(owned)
            self.webhook, self.leading_since = None, math.inf
            await anyio.sleep(self.downtime)

    @property
    def leads(self):
        return self.leading_since < math.inf and self.parked is None and not self._dead

    def kill(self):
        """Nothing that it does from here on reaches anyone."""
        self._dead = True
        self._world.note_trouble(
            self, self.downtime + 15 * self.config.leader_election.leader_elect
        )
        if self.config.leader_election.leader_elect or self.downtime > 1:
            self._world.note_disabled(
                self, self.downtime + 15 * self.config.leader_election.leader_elect
            )
        self.resume()
        self._life.cancel()

    def terminate(self, downtime=30):
        """As with SIGTERM, it gives up its Lease."""
        self.downtime = downtime
        self._world.note_trouble(self, self.downtime + 5)
        self._life.cancel()

    def pause(self):
        self.parked = self.parked or []

    def resume(self):
        """What is overdue happens in no particular order."""
        parked, self.parked = self.parked or [], None
        self._world.random.shuffle(parked)
        self._loop.resume(parked)

    async def _live(self, code):
        random = self._world.random
        now = clock(random.choice(self._clock_offsets))
        wire, own = self._wire_to(self.home), Random(random.random())
        context = code.context(wire, self._settings, now, own)
        context.events.post = lambda *_, **__: None
        self.webhook = code.webhook(context, on_hub=self.is_manager)
        role = code.manager if self.is_manager else code.agent
        arguments = {"connect": self._connect} if self.is_manager else {}
        await code.replica(role, arguments, context, self.name, self._on_leading).run()

    def _on_leading(self):
        self.leading_since, self._pinged = self._loop.time(), {}

    def _wire_to(self, server):
        self.wires[server] = Wire(server, self.weather[server], self, self._world.random)
        return self.wires[server]

    @asynccontextmanager
    async def _connect(self, credentials):
        name, history = credentials.server.removeprefix("https://"), self._world.history
        yield self._wire_to(
            history if history and name == history.name else self._world.workers[name]
        )

    # For its wires.

    def note(self, server, request):
        if self._dead:
            return None
        is_seal = names.SEAL.encode() in (request.body or b"")
        is_election = server is self.home and ("/leases" in request.path or is_seal)
        # A standby serves the webhook, which asks about rights. Such a review stores nothing.
        is_write = request.method != "GET" and not request.path.endswith("accessreviews")
        if is_write and self.leading_since == math.inf and not is_election:
            self._world.fail(f"a standby writes nothing: {self.name} sends {request.path}")
        now, workers = self._loop.time(), self._world.workers if request.method != "GET" else ()
        silence = {name: now - self._pinged.get(name, self.leading_since) for name in workers}
        return Note(self, now, silence)

    def dies_sending(self, request):
        is_write = request.method != "GET" and request.path != "/batch"
        if not self._dead and is_write and "/leases" not in request.path:
            self.writes_sent += 1
            self.writes_to_send -= 1
            if self.writes_to_send <= 0:
                self.writes_to_send = math.inf
                self.kill()
                return True
        return False

    def heard(self, server, request, response):
        if request.query.get("fieldSelector", "").endswith(PING):
            self._pinged[server.name] = self._loop.time()

    def deliver(self, server, request, note):
        if note is None:
            return None
        version, self._world.author = server.version, note
        response = server.handle(request)
        self._world.author = None
        if response.status == 422:
            self._world.fail(f"{server.name} refused a write of {self.name}: {response.body}")
        if server.version > version and "/leases" not in request.path:
            self.writes_to_live -= 1
            if self.writes_to_live <= 0:
                self.writes_to_live = math.inf
                self.kill()
        return response
