"""What goes wrong. Each fault is an episode that ends by itself."""

import anyio

from tests.simulation.wire import LATEST_WRITE

# A failed call is tried again within this long, and a broken watch is noticed.
AFTERMATH = 30
# A call that was lost times out, or a deposed leader is replaced.
RECOVERY = 15


def _route(world):
    """Most often that between a manager and a worker, and then one that has work of the hub's."""
    random, process = world.random, _process(world)
    if process.is_manager and random.random() < 0.75:
        workers = list(world.workers.values())
        return process, random.choice(
            [each for each in workers if world.copies_on(each)] or workers
        )
    return process, process.home


def _process(world):
    among = world.managers if world.random.random() < 0.65 else world.processes
    leaders = [each for each in among if each.leading_since < world.now()]
    return world.random.choice(leaders or among)


async def _bad_weather(world, **conditions):
    (process, server), seconds = _route(world), world.random.uniform(2, 20)
    world.tell(f"{process.name} to {server.name}, for {seconds:.0f}s: {conditions}")
    world.note_trouble(process, seconds + AFTERMATH, server)
    if conditions.keys() != {"watch_lag"}:
        world.note_disabled(process, seconds + RECOVERY)
    vars(process.weather[server]).update(conditions)
    await anyio.sleep(seconds)
    vars(process.weather[server]).update(dict.fromkeys(conditions, 0))


async def lagging_caches(world):
    await _bad_weather(world, watch_lag=world.random.choice([0.5, 3, 10]))


async def lost_replies(world):
    await _bad_weather(world, lost_replies=0.4, watch_lag=world.random.choice([0, 3]))


async def late_writes(world):
    await _bad_weather(world, late_writes=0.4)
    await anyio.sleep(LATEST_WRITE)


async def throttling(world):
    await _bad_weather(world, throttled=0.5)


async def partition(world):
    random = world.random
    (process, server), seconds = _route(world), random.choice([4, 10, 20, 20, 30])
    ways = random.choice([["requests"], ["replies"], ["requests", "replies"]])
    loses = random.random() < 0.5
    world.tell(
        f"{process.name} to {server.name}, for {seconds}s: {ways} {'lost' if loses else 'held'}"
    )
    for each in world.managers if server is not process.home else [process]:
        world.note_trouble(each, seconds + AFTERMATH, server)
        world.note_disabled(each, seconds + RECOVERY)
        weather = each.weather[server]
        weather.loses_what_it_held = loses
        for way in ways:
            setattr(weather, f"{way}_stop_until", world.now() + seconds)
    await anyio.sleep(seconds)


async def skipped_events(world):
    """The watches end with events undelivered, and the server has forgotten those."""
    server = world.random.choice(world.servers)
    world.tell(f"{server.name} restarts")
    server.compact()
    for process in world.processes:
        if server in process.wires:
            world.note_trouble(process, 5, server)
            process.wires[server].hang_up()


async def crash(world):
    process, writes = _process(world), world.random.randint(0, 8)
    process.downtime = world.random.choice([0.1, 0.1, 5, 20])
    world.tell(f"{process.name} dies after {writes} writes, for {process.downtime}s")
    process.writes_to_live = writes
    await anyio.sleep(5 if writes else 0)
    if process.writes_to_live <= writes:
        process.writes_to_live = float("inf")
        process.kill()


async def crash_with_writes_in_flight(world):
    process, writes = _process(world), world.random.randint(1, 4)
    world.tell(f"{process.name} dies as it sends write {writes} from now, which lands late")
    process.downtime, process.writes_to_send = world.random.choice([0.1, 3]), writes
    await anyio.sleep(LATEST_WRITE)
    process.writes_to_send = float("inf")


async def pause(world):
    process, seconds = _process(world), world.random.choice([3, 12, 25])
    world.tell(f"{process.name} is paused for {seconds}s")
    world.note_trouble(process, seconds + AFTERMATH)
    world.note_disabled(process, seconds + RECOVERY * process.config.leader_election.leader_elect)
    process.pause()
    await anyio.sleep(seconds)
    process.resume()


FAULTS = [lagging_caches, lost_replies, late_writes, throttling, skipped_events, pause]
FAULTS += [partition] * 5 + [crash, crash_with_writes_in_flight] * 2
