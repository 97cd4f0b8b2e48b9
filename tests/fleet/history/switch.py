"""Turns the history of the shared fleet on, until the test ends."""

from dispatcher.install.history import History
from tests.fleet.basics import SETTINGS, eventually


async def turn_on(world, environment=None):
    plane = world.hub.plane
    plane.history = History()
    world.cleanups.push_async_callback(_turn_off, plane)
    await plane.install(SETTINGS)
    await plane.start_history(environment or {})

    async def has_begun():
        return '"begins": "' in (await world.hub.hubq.run("history", "-o", "json")).stdout

    await eventually(has_begun)


async def _turn_off(plane):
    plane.history = None
    plane.history_server.kill()
    await plane.install(SETTINGS)
    for file in plane.home.glob("history.db*"):
        file.unlink()
    assert "Traceback" not in plane.history_server.log.read_text()
