"""Dependencies at the moments when a worker or a person gets in the way."""

import anyio

from dispatcher.api import names
from tests.simulation.dependencies import REFERENCES, dependency
from tests.simulation.scene import play
from tests.simulation.server import Refusal
from tests.simulation.world import NAMESPACE, Layout

# West is tried first.
TWO = Layout("Incremental", 8, {"west": 4, "east": 4}, managed=("east", "west"))
SECRET = "secrets", "key"
WITH_SECRET = {"pod_spec": REFERENCES[SECRET]}
KEY = NAMESPACE, "key"


def test_a_worker_that_refuses_a_secret_is_passed_over_and_its_answer_is_not_repeated():
    async def story(scene):
        def refuse_in_so_many_words(request, plural, _):
            if plural == "secrets" and request.method == "POST":
                raise Refusal(403, f"the webhook denied {request.body.decode()}")

        scene.west.authorize = refuse_in_so_many_words
        said = []
        scene.hub.observers.append(lambda change: said.append(str(change.new)))

        await scene.submit("train", settle=10, **WITH_SECRET)

        assert scene.running == {"train": "east"}
        assert "the hub cannot put Secret key there" in str(said)
        assert dependency("secrets", *KEY)["data"]["text"] not in str(said)

    play(story, TWO)


def test_a_secret_that_is_deleted_or_held_back_on_the_hub_leaves_the_worker_and_comes_back():
    async def story(scene):
        scene.people.referee.dependencies.disturbed.add(SECRET)
        await scene.submit("train", **WITH_SECRET)
        for annotation, is_there in (("true", False), (None, True)):
            scene.hub.patch(
                "secrets", KEY, {"metadata": {"annotations": {names.KEEP_ON_HUB: annotation}}}
            )
            await anyio.sleep(2)
            assert (KEY in scene.west.objects["secrets"]) is is_there

        scene.hub.delete("secrets", KEY)
        await anyio.sleep(2)
        assert not scene.west.objects["secrets"] and scene.running == {"train": "west"}

    play(story, TWO)


def test_a_secret_moves_with_its_job():
    async def story(scene):
        await scene.submit("train", **WITH_SECRET)
        assert KEY in scene.west.objects["secrets"]
        scene.people.annotate("west", names.CORDON, "Drain")
        await anyio.sleep(10)
        assert [list(each.objects["secrets"]) for each in (scene.east, scene.west)] == [[KEY], []]

    play(story, TWO)


def test_an_unmanaged_worker_gets_none_and_runs_the_job_once_it_is_managed():
    async def story(scene):
        await scene.submit("plain", **{names.CLUSTERS: "west"})
        scene.people.annotate("west", names.MANAGED_WORKER, "false")
        await scene.submit("train", settle=10, **WITH_SECRET, **{names.CLUSTERS: "west"})
        assert "Secret key" in scene.why("train") and not scene.west.objects["secrets"]

        scene.people.annotate("west", names.MANAGED_WORKER, "true")
        await anyio.sleep(10)
        assert scene.running["train"] == "west"

    play(story, TWO._replace(strategy="AllAtOnce"))
