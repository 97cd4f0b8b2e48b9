"""The network between one process and one API server, and all that can go wrong with it."""

import asyncio
from collections import deque
from contextvars import Context
from dataclasses import dataclass

from dispatcher.kube.errors import Unavailable
from dispatcher.kube.transport import Response
from tests.simulation.server import Selection

EXPIRED = b'{"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}'
LATEST_WRITE = 25
# After this long a watch notices that it has lost an event.
KEEPALIVE = 30


@dataclass
class Weather:
    """What is wrong with a route just now. Shares are of requests."""

    # Until when nothing arrives, in each direction. What was held arrives then, or is lost.
    requests_stop_until: float = 0
    replies_stop_until: float = 0
    loses_what_it_held: bool = False
    # The seconds that each request, reply and event takes beyond the usual few milliseconds.
    delay: float = 0
    watch_lag: float = 0
    lost_replies: float = 0
    late_writes: float = 0
    throttled: float = 0


class _Watch:
    def __init__(self, selection, arrival):
        self.selection, self._arrival = selection, arrival
        self._loop = asyncio.get_running_loop()
        # Each with the time that it arrives. An empty one ends the stream.
        self._lines, self._more = deque(), asyncio.Event()

    def on_change(self, change):
        if change.plural == self.selection.plural and (line := self.selection.event(change)):
            self.emit(line)

    def emit(self, line):
        arrival = self._arrival()
        self._lines.append((arrival, line) if arrival else (self._loop.time() + KEEPALIVE, None))
        self._more.set()

    def hang_up(self):
        self._lines.clear()
        self.emit(b"")

    async def next_line(self):
        await self._more.wait()
        await asyncio.sleep(self._lines[0][0] - self._loop.time())
        _, line = self._lines.popleft()
        if not self._lines:
            self._more.clear()
        if line is None:
            raise Unavailable("the connection was lost")
        return line


class Wire:
    """A Transport. `sender` is told of each write, and may die of it."""

    def __init__(self, server, weather, sender, random):
        self._server, self._weather, self._sender, self._random = server, weather, sender, random
        self._loop = asyncio.get_running_loop()
        self._watches = []

    def hang_up(self):
        """Ends every watch, as a restart of the server would. What is under way is dropped."""
        for watch in self._watches:
            watch.hang_up()

    async def send(self, request):
        reply, weather, chance = self._loop.create_future(), self._weather, self._random.random
        note = self._sender.note(self._server, request)
        late = request.method != "GET" and weather.late_writes and chance() < weather.late_writes
        if weather.throttled and chance() < weather.throttled:
            self._at(self._arrival(0), _resolve, reply, Response(429, b"", 1))
        elif late or self._sender.dies_sending(request):
            self._at(
                self._loop.time() + LATEST_WRITE * chance() ** 2, self._serve, request, note, None
            )
            self._at(self._arrival(0), _resolve, reply, None)
        else:
            self._at(self._arrival(weather.requests_stop_until), self._serve, request, note, reply)
        response = await self._within(request, reply)
        self._sender.heard(self._server, request, response)
        return response

    async def stream(self, request, on_line):
        watch = _Watch(Selection.of(request), self._arrival_of_event)
        watches = self._server.watches[watch.selection.plural]
        missed = self._server.changes_since(int(request.query["resourceVersion"]))
        if missed is None or self._arrival(self._weather.requests_stop_until) is None:
            watch.emit(EXPIRED)
        for change in missed or ():
            watch.on_change(change)
        watches.append(watch.on_change)
        self._watches.append(watch)
        try:
            while line := await watch.next_line():
                on_line(line)
            return Response(200, b"")
        finally:
            watches.remove(watch.on_change)
            self._watches.remove(watch)

    async def pipe(self, request, sink):
        """A pod's log is one line with its name, for as long as the pod is there."""
        found = await self.send(
            request._replace(path=request.path.removesuffix("/log"), timeout=15)
        )
        if found.status == 200:
            await sink(f"2026-01-01T00:00:00Z {request.path.split('/')[-2]}\n".encode())
        return found

    def _arrival_of_event(self):
        arrival = self._arrival(self._weather.replies_stop_until)
        return arrival and arrival + self._weather.watch_lag * self._random.random()

    def _serve(self, request, note, reply):
        response = self._sender.deliver(self._server, request, note)
        if reply is not None:
            weather = self._weather
            lost = weather.lost_replies and self._random.random() < weather.lost_replies
            arrival = self._arrival(weather.replies_stop_until)
            self._at(arrival, _resolve, reply, None if lost else response)

    async def _within(self, request, reply):
        timer = self._loop.call_later(request.timeout, _resolve, reply, None)
        try:
            if response := await reply:
                return response
        finally:
            timer.cancel()
        raise Unavailable(f"{self._server.name} did not answer")

    def _arrival(self, stopped_until):
        now = self._loop.time()
        if stopped_until > now and self._weather.loses_what_it_held:
            return None
        return max(now, stopped_until) + self._weather.delay + self._random.uniform(0.001, 0.02)

    def _at(self, when, callback, *arguments):
        """Outside any process, since the network goes on while one is paused or dead."""
        if when is not None:
            self._loop.call_at(when, callback, *arguments, context=Context())


def _resolve(future, result):
    if not future.done():
        future.set_result(result)
