"""Dependencies at the moments when a worker or a person gets in the way."""

import anyio

from dispatcher.api import names
from dispatcher.install import queues
from tests.simulation.dependencies import REFERENCES, dependency
from tests.simulation.scene import play
from tests.simulation.server import Refusal
from tests.simulation.world import NAMESPACE, Layout, put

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


def test_a_worker_gets_no_secret_by_naming_it_in_its_job():
    async def story(scene):
        create = scene.west.create

        def as_a_webhook_would(plural, document):
            if plural == "jobs":
                document["spec"]["template"]["spec"] |= REFERENCES["secrets", "login"]
            return create(plural, document)

        scene.west.create = as_a_webhook_would
        await scene.submit("train", **WITH_SECRET)
        await scene.restart_manager()
        assert list(scene.west.objects["secrets"]) == [KEY]

    play(story, TWO)


def test_the_workers_own_default_account_and_namespace_are_used_as_they_are():
    async def story(scene):
        for server, secret in ((scene.hub, "login"), (scene.west, "mirror")):
            account = dependency("serviceaccounts", NAMESPACE, "default")
            server.create("serviceaccounts", account | {"imagePullSecrets": [{"name": secret}]})
        put(scene.west, queues.namespace(NAMESPACE))
        scene.default_request(scene.hub, 1)

        await scene.submit("train")

        (job,) = scene.world.all(scene.west, "jobs")
        assert "imagePullSecrets" not in job["spec"]["template"]["spec"]
        assert not scene.west.objects["limitranges"]

    play(story, TWO)


def test_a_job_does_not_count_on_another_jobs_copy_once_the_worker_is_not_managed():
    async def story(scene):
        on_west = WITH_SECRET | {names.CLUSTERS: "west"}
        await scene.submit("first", **on_west)
        scene.people.annotate("west", names.MANAGED_WORKER, "false")
        await scene.submit("second", settle=10, **on_west)
        assert scene.running == {"first": "west"}

    play(story, TWO._replace(strategy="AllAtOnce"))
