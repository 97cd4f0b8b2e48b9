"""`hubq install`, on an API server of its own."""

import signal

import pytest
import yaml

from dispatcher.api import names
from dispatcher.api.core import ApiService, Lease, Secret, WebhookConfiguration
from dispatcher.api.documents import dig
from dispatcher.api.meta import Key
from dispatcher.commands.common.session import Binding
from dispatcher.install import crds, queues
from dispatcher.install.plan import Plan
from dispatcher.kube import manifests
from dispatcher.kube.client import Scope
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.errors import Refused
from dispatcher.kube.manifests import untyped
from tests import upstream
from tests.commands import fails, run
from tests.fleet.basics import eventually
from tests.fleet.command import Hubq

Deployment = untyped("apps/v1", "Deployment")
Namespace = untyped("v1", "Namespace", namespaced=False)
EXTERNAL = ("--external-url", "https://127.0.0.1:9443")


@pytest.fixture
async def bare(yard):
    return await yard.plane("bare")


def install(plane, *arguments):
    done = run("hubq", "install", *arguments, "--kubeconfig", plane.kubeconfig)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
async def test_installing_again_upgrades_and_keeps_what_the_program_wrote(bare, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("namespace: batch-system\nwebhook: {port: 9000}\n")
    install(bare, "hub", "--config", config, "--image", "hubq:1")
    await bare.apply(queues.kueue("ResourceFlavor", "kept"))
    key = Key("batch-system", names.MANAGER)
    secret_key = key._replace(name=names.certificate_secret(names.MANAGER))
    secret = await bare.client.get(Secret, secret_key)
    await bare.client.update(secret.but(data={"tls.crt": b"mine"}))
    hooks = await bare.client.get(WebhookConfiguration, Key("", names.MANAGER))
    (hook,) = hooks.webhooks
    assert hook.client_config.service.namespace == "batch-system"
    trusting = hook.but(client_config=hook.client_config.but(ca_bundle=b"mine"))
    await bare.client.update(hooks.but(webhooks=(trusting,)))

    install(bare, "hub", "--config", config, "--image", "hubq:2")
    pod = dig((await bare.client.get(Deployment, key)).stored(), "spec.template.spec")
    assert (pod["serviceAccountName"], pod["containers"][0]["image"]) == (names.MANAGER, "hubq:2")
    assert dig(pod, "containers.0.ports.0.containerPort") == 9000
    stored = await bare.client.get(untyped("v1", "ConfigMap"), key)
    assert stored.stored()["data"]["config.yaml"] == config.read_text()

    install(bare, "hub", "--config", config, *EXTERNAL)
    assert await bare.client.get(Deployment, key) is None
    (hook,) = (await bare.client.get(WebhookConfiguration, hooks.key)).webhooks
    assert hook.client_config.url == "https://127.0.0.1:9443/admit"
    assert (hook.client_config.service, hook.client_config.ca_bundle) == (None, b"mine")
    assert (await bare.client.get(Secret, secret_key)).data == {"tls.crt": b"mine"}
    assert await manifests.find(bare.client, queues.kueue("ResourceFlavor", "kept"))


@pytest.mark.slow
async def test_the_relay_is_installed_only_where_the_api_server_can_reach_one(bare, yard):
    plain, key = await yard.plane("plain", flags=[]), Key("", names.LOGS_SERVICE)
    assert "`hubq logs` will not work" in install(plain, "hub", *EXTERNAL)
    assert await plain.client.get(ApiService, key) is None

    install(bare, "hub", *EXTERNAL)
    install(bare, "hub", "--image", "hubq:1", "--otlp-endpoint", "http://jaeger:4318")
    service = (await bare.client.get(ApiService, key)).spec.service
    services = await bare.client.list(untyped("v1", "Service"), Scope("kueue-system"))
    assert [each.name for each in services.objects] == [service.name]
    deployment = await bare.client.get(Deployment, Key("kueue-system", names.MANAGER))
    assert dig(deployment.stored(), "spec.template.spec.containers.0.env.0.value").endswith("4318")

    assert "hubq is uninstalled" in await Hubq(bare.kubeconfig)("uninstall")
    for manifest in Plan(names.MANAGER, bare.config, image="any").manifests():
        kept = manifest["kind"] in ("Namespace", "CustomResourceDefinition")
        assert bool(await manifests.find(bare.client, manifest)) == kept, manifest["kind"]


@pytest.mark.slow
async def test_turning_the_history_off_or_uninstalling_keeps_its_volume(bare):
    volume, key = untyped("v1", "PersistentVolumeClaim"), Key("kueue-system", names.HISTORY)
    for _ in range(2):
        install(bare, "hub", "--image", "hubq:1", "--history")
    assert all([await bare.client.get(kind, key) for kind in (Deployment, Secret, volume)])
    install(bare, "hub", "--image", "hubq:1")
    assert not any([await bare.client.get(kind, key) for kind in (Deployment, Secret)])
    assert "the history stays in" in await Hubq(bare.kubeconfig)("uninstall")
    assert not (await bare.client.get(volume, key)).deleting


@pytest.mark.slow
async def test_uninstalling_removes_the_leases_of_an_agent_and_no_other(bare):
    install(bare, "worker", *EXTERNAL)
    for name in (names.AGENT, names.BEAT, names.NODES_LEASE, "other"):
        metadata = {"name": name, "namespace": "kueue-system"}
        await bare.apply(
            {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}
        )
    await Hubq(bare.kubeconfig)("uninstall")
    left = await bare.client.list(Lease, Scope("kueue-system"))
    assert [each.name for each in left.objects] == ["other"]


@pytest.mark.slow
async def test_an_uninstall_that_is_interrupted_gives_the_manager_its_rights_back(bare):
    install(bare, "hub", *EXTERNAL)
    key = Key("", names.MANAGER)
    binding = (await bare.client.get(Binding, key)).stored()
    await bare.apply(binding | {"metadata": {"name": "keeps-it-waiting"}})

    async def is_disarmed():
        return await bare.client.get(Binding, key) is None

    # A shell has its background jobs ignore it, and the command would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    async with Hubq(bare.kubeconfig).started("uninstall") as uninstall:
        await eventually(is_disarmed)
        uninstall.process.send_signal(signal.SIGINT)
        assert await uninstall.exit_code() == 130
    assert not await is_disarmed()


@pytest.mark.slow
async def test_it_refuses_a_cluster_where_kueue_runs_and_keeps_kueues_crds(bare):
    labels = {"app": "kueue"}
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": "k", "image": "k"}]},
    }
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "kueue-controller-manager", "namespace": "default"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }
    renewed = wall_clock().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    lease = {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "c1f6bfd2.kueue.x-k8s.io", "namespace": "default"},
        "spec": {"holderIdentity": "laptop_1", "leaseDurationSeconds": 600, "renewTime": renewed},
    }
    for sign in (deployment, lease):
        await bare.apply(sign)
        line = fails("hubq", "install", "worker", "--kubeconfig", bare.kubeconfig, *EXTERNAL)
        assert "Kueue's controller runs" in line
        assert manifests.describe(sign) in line
        assert await bare.client.get(Namespace, Key("", "kueue-system")) is None
        await bare.client.delete(await manifests.find(bare.client, sign))

    theirs = crds.crd(crds.ResourceFlavor)
    await bare.apply(theirs, deployment | {"spec": deployment["spec"] | {"replicas": 0}})
    assert "resourceflavors.kueue.x-k8s.io kept" in install(bare, "worker", *EXTERNAL)


@pytest.mark.parametrize(
    ("account", "verb", "resource", "namespace", "allowed"),
    [
        ("hubq-manager", "list", "secrets", "kueue-system", True),
        ("hubq-manager", "get", "secrets", "default", False),
        ("hubq-manager", "create", "jobs.batch", "default", False),
        ("hubq-manager", "create", "pods", "default", False),
        ("hubq-manager", "patch", "mutatingwebhookconfigurations/other", "default", False),
        ("hubq-agent", "list", "secrets", "kueue-system", False),
        ("hubq-agent", "delete", "jobs.batch", "default", False),
        ("hubq-manager", "patch", "apiservices/v1.apps", "default", False),
        ("hub", "create", "jobs.batch", "default", True),
        ("hub", "get", "secrets", "default", False),
        ("hub", "patch", "clusterqueues", "default", False),
    ],
)
async def test_each_account_may_do_only_its_job(world, account, verb, resource, namespace, allowed):
    side = world.hub if account == names.MANAGER else world.east
    who = f"--as=system:serviceaccount:kueue-system:{account}"
    answer = await side.kubectl("auth", "can-i", who, verb, resource, "-n", namespace, check=False)
    assert answer.startswith("yes" if allowed else "no")


async def test_our_crds_refuse_nonsense(world):
    typo = queues.cluster_queue(world.name, {"cpu": "1 core"})
    with pytest.raises(Refused, match="nominalQuota"):
        await world.hub.apply(typo)
    await world.hub.resize(1)
    with pytest.raises(Refused, match="is immutable"):
        await world.hub.apply(queues.local_queue("queue", world.name, "another"))


async def test_our_crds_take_kueues_examples_whole(world):
    for path in sorted(upstream.path("examples/admin").glob("*.yaml")):
        ours = [each for each in upstream.documents(path) if each["apiVersion"] == names.KUEUE_API]
        for each in ours:
            each["metadata"].pop("namespace", None)
        if ours:
            source = yaml.safe_dump_all(ours).encode()
            done = await world.north.kubectl(
                "create", "--dry-run=server", "-f", "-", stdin=source, check=False
            )
            lines = done.splitlines()
            assert all("(server dry run)" in line or "already exists" in line for line in lines), (
                done
            )
            assert len(lines) == len(ours)
