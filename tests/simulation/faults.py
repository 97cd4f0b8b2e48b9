"""What goes wrong. Each fault is an episode that ends by itself."""

from contextlib import suppress

import anyio

from dispatcher.api.documents import dig
from dispatcher.api.meta import decode, encode
from dispatcher.placement.cycle import state
from tests.simulation.server import Refusal, key_of
from tests.simulation.validation import holding
from tests.simulation.wire import LATEST_WRITE
from tests.simulation.world import LAB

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
    replicas = [each for each in world.processes if each.home is process.home]
    for each in replicas if server is not process.home else [process]:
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


async def handover(world):
    for leader in (each for each in world.managers if each.leads):
        world.tell(f"{leader.name} gives up its Lease")
        leader.terminate(world.random.choice([0.1, 5]))


async def pause(world):
    process, seconds = _process(world), world.random.choice([3, 12, 25])
    world.tell(f"{process.name} is paused for {seconds}s")
    world.note_trouble(process, seconds + AFTERMATH)
    world.note_disabled(process, seconds + RECOVERY * process.config.leader_election.leader_elect)
    process.pause()
    await anyio.sleep(seconds)
    process.resume()


async def restart(world):
    """As an upgrade or a rollback does it, where releases are mixed."""
    process = _process(world)
    world.tell(f"{process.name} is restarted")
    process.downtime = 0.1
    process.kill()


WEBHOOK_DOWN = 'Internal error occurred: failed calling webhook "down.example.com"'
OPAQUE = "etcdserver: request is too large"


async def broken_namespace(world, server=None, paths=None, message=None, jobs=None, seconds=110):
    """In the second team's namespace, writes to Workloads get a 500 for a long time."""
    random = world.random
    server = server or random.choice([world.hub, *world.servers])
    paths = paths or random.choice([["workloads/status"], ["workloads", "workloads/status"]])
    server.broken[LAB] = paths, message or random.choice([WEBHOOK_DOWN, OPAQUE])
    world.tell(f"on {server.name}, for {seconds}s: {server.broken}")
    world.lab_broken_until = max(world.lab_broken_until, world.now() + seconds + AFTERMATH)
    for agent in world.agents.get(server.name, ()):  # it cannot fence that team's jobs
        world.disabled_until[agent.home.name] = world.lab_broken_until
    for _ in range(random.randint(1, 3) if jobs is None else jobs):
        await world.people.submit(world.hub, LAB)
    await anyio.sleep(seconds)
    server.broken.clear()


def _garblings(workload):
    """Each as a patch, and the patch that undoes it."""
    conditions = workload["status"]["conditions"]
    (stored,) = (each for each in conditions if each["type"] == state.CONDITION)
    known = decode(stored["message"], dict)
    for change in ({"version": 2}, {"terms": known["terms"] | {"policy": "Checkpoint"}}):
        changed = stored | {"message": encode(known | change).decode()}
        garbled = [changed if each is stored else each for each in conditions]
        yield {"conditions": garbled}, {"conditions": conditions}
    yield {"unhealthyNodes": "from a later release"}, {"unhealthyNodes": None}


async def unreadable_workload(world, way=None, seconds=None):
    """A later release, or a person, writes what this one cannot read. It is undone in the end."""
    running = [
        each
        for each in world.all(world.hub, "workloads")
        if dig(each, "status.clusterName") and not holding(each) & {"Evicted", "Finished"}
        if each["metadata"]["uid"] not in world.unreadable
    ]
    if not running:
        return
    workload = world.random.choice(running)
    garbling, undoing = list(_garblings(workload))[
        world.random.randrange(3) if way is None else way
    ]
    world.tell(f"{key_of(workload)[1]} becomes unreadable")
    world.unreadable.add(uid := workload["metadata"]["uid"])
    world.hub.patch("workloads", key_of(workload), {"status": garbling}, status=True)
    await anyio.sleep(seconds or world.random.choice([5, 20]))
    world.unreadable.remove(uid)
    with suppress(Refusal):
        world.hub.patch("workloads", key_of(workload), {"status": undoing}, status=True)


async def history_down(world):
    """This excuses no delay of any job."""
    world.tell(f"the history's database is down for {(seconds := world.random.choice([5, 40]))}s")
    world.history.is_down = True
    await anyio.sleep(seconds)
    world.history.is_down = False


async def bad_weather_to_history(world):
    trouble = world.random.choice(["lost_replies", "late_writes", "requests_stop_until"])
    world.tell(f"to the history, for 20s: {trouble}")
    for level in (world.now() + 20 if trouble.endswith("until") else 0.5, 0):
        for manager in world.managers:
            setattr(manager.weather[world.history], trouble, level)
        await anyio.sleep(20 if level else LATEST_WRITE)


def faults_for(layout):
    """The first release does not stand up to the last two."""
    usual = FAULTS + [history_down, bad_weather_to_history] * 3 * layout.history
    usual += [handover] * 8 * layout.standby
    if layout.mixes_releases:
        return usual + [restart] * 10
    return [*usual, broken_namespace, unreadable_workload, unreadable_workload]


FAULTS = [lagging_caches, lost_replies, late_writes, throttling, skipped_events, pause]
FAULTS += [partition] * 5 + [crash, crash_with_writes_in_flight] * 2
