"""What a kind costs that is enabled, and of which there is no job."""

from collections import Counter
from typing import get_args

import anyio

from dispatcher.api.config import Framework
from dispatcher.jobs import kinds
from dispatcher.kube.transport import Response
from tests.simulation.scene import play
from tests.simulation.server import Selection
from tests.simulation.world import Layout

PLURALS = {each.resource.plural for each in kinds.stored(kinds.BUILT_IN)} - {"jobs"}
MISSING = {"rayjobs", "trainjobs", "leaderworkersets"}


def test_it_costs_one_watch_in_each_cluster_and_nothing_without_its_crd():
    asked = Counter()

    def without_crds(handle):
        def answer(request):
            asked[plural := Selection.of(request).plural] += 1
            return Response(404, b'{"message": "none"}') if plural in MISSING else handle(request)

        return answer

    async def story(scene):
        for server in scene.world.servers:
            server.handle = without_crds(server.handle)
        for process in scene.world.processes:
            process.kill()
        await anyio.sleep(30)
        assert all(asked[each] for each in MISSING)
        asked.clear()

        await scene.submit("train", runs=5, settle=600)
        for server in scene.world.servers:
            watches = {each: len(server.watches[each]) for each in PLURALS}
            assert watches == {each: int(each not in MISSING) for each in PLURALS}
        assert asked["jobs"] and asked.keys() & PLURALS <= {"pods"}

        await scene.submit("later", runs=5, settle=7)
        assert scene.workload("later").finished

    everything = {"integrations": {"frameworks": list(get_args(Framework))}}
    play(story, Layout("BestFit", 4, {"east": 4}), everything)
