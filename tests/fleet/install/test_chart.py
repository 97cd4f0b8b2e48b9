"""From bare clusters to a traced job and back, with the Helm chart."""

import os

import aiohttp
import anyio
import pytest

from dispatcher.api import names
from dispatcher.api.core import ApiService, ConfigMap, WebhookConfiguration
from dispatcher.api.documents import dig
from dispatcher.api.meta import Key
from dispatcher.api.queues import ClusterQueue, ResourceFlavor
from dispatcher.api.workload import Workload
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube.client import Scope
from dispatcher.kube.manifests import untyped
from dispatcher.sandbox.plane import answers
from tests import tools
from tests.commands import path_of
from tests.fleet.basics import eventually, pod_template
from tests.fleet.command import Hubq

NAMESPACE = "hubq-system"


async def install_and_run(yard, plane, role, tracing):
    """Nothing runs a pod or routes a Service here, so the test stands in for both."""
    config = {
        "webhook": {"host": "127.0.0.1", "port": plane.webhook_port},
        "health": {"healthProbeBindAddress": f"127.0.0.1:{plane.health_port}"},
        "metrics": {"bindAddress": f"127.0.0.1:{plane.metrics_port}"},
    }
    environment = [{"name": key, "value": value} for key, value in tracing.items()]
    values = {
        "role": role,
        "config": config,
        "service": {"port": plane.webhook_port},
        "env": environment,
    }
    install = ("install", "hubq", tools.DEPLOY / "chart", "-n", NAMESPACE, "--create-namespace")
    done = await anyio.to_thread.run_sync(
        lambda: tools.helm(*install, values=values, kubeconfig=plane.kubeconfig)
    )
    assert done.returncode == 0, done.stderr

    service = await plane.client.get(
        untyped("v1", "Service"), Key(NAMESPACE, f"{plane.program}-webhook")
    )
    await plane.client.delete(service)
    here = {"type": "ExternalName", "externalName": "127.0.0.1"}
    metadata = {"name": service.name, "namespace": NAMESPACE, "labels": service.labels}
    await plane.apply({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": here})

    deployment = await plane.client.get(
        untyped("apps/v1", "Deployment"), Key(NAMESPACE, plane.program)
    )
    pod = dig(deployment.stored(), "spec.template.spec")
    (container,), mount = pod["containers"], dig(pod, "containers.0.volumeMounts.0.mountPath")
    files = await plane.client.get(ConfigMap, Key(NAMESPACE, dig(pod, "volumes.0.configMap.name")))
    for name, text in files.data.items():
        (plane.home / name).write_text(text)
    plane.config = plane.config.but(namespace=NAMESPACE)
    account = plane.home / "account"
    account.write_text(plane.kubeconfig_with(await plane.token_of(pod["serviceAccountName"])))
    arguments = [each.replace(mount, str(plane.home)) for each in container["args"]]
    command = [path_of(*container["command"]), *arguments, "--kubeconfig", account]
    variables = os.environ | {each["name"]: each["value"] for each in container["env"]}
    plane.process = yard.children.start(plane.program, command, variables)

    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    for probe in (container[f"{name}Probe"]["httpGet"] for name in ("liveness", "readiness")):
        url = f"http://127.0.0.1:{ports[probe['port']]}{probe['path']}"
        await plane.process.until(lambda url=url: answers(url))
    plane.start_controller_manager()


def job(name, **pod):
    metadata = {"name": name, "namespace": "default", "labels": {names.QUEUE: "user-queue"}}
    return BatchJob.of({"metadata": metadata, "spec": {"template": pod_template(**pod)}})


@pytest.mark.slow
async def test_the_chart_dispatches_a_job_and_uninstalls_cleanly(fleet, yard):
    hub, worker = await yard.plane("hub"), await yard.plane("east", names.AGENT)
    yard.start_kubelet(worker)
    async with anyio.create_task_group() as tasks:
        for plane, role in ((hub, "hub"), (worker, "worker")):
            tasks.start_soon(install_and_run, yard, plane, role, fleet.tracing)
    hubq = Hubq(hub.kubeconfig)
    await hubq(
        "join", "east", "--worker-kubeconfig", worker.kubeconfig, "--queue", "default/user-queue"
    )

    await hub.client.create(job("hello", runs=0))
    await hub.client.create(job("endless"))
    await hub.client.create(job("huge", cpu=100))

    async def states():
        found = {each["name"]: each["state"] for each in (await hubq.json("jobs"))["jobs"]}
        return found == {"hello": "Succeeded", "endless": "Running", "huge": "Waiting"}

    async def is_relaying():
        relay = await hub.client.get(ApiService, Key("", names.LOGS_SERVICE))
        return dig(relay.status, "conditions.0.status") == "True"

    await eventually(states)
    await eventually(is_relaying)
    assert "it exited with 0" in await hubq("logs", "job/hello")
    assert "Found no problem" in await hubq("doctor")
    trace_id = (await hubq.json("explain", "job/hello"))["traceId"]

    async def is_traced():
        async with aiohttp.request("GET", f"{fleet.jaeger_url}/api/traces/{trace_id}") as response:
            spans = dig(await response.json(content_type=None), "data.0.spans", [])
        return {span["operationName"] for span in spans} >= {"Job default/hello", "admit on east"}

    await eventually(is_traced)
    for plane in (hub, worker):
        assert "forbidden" not in plane.process.log.read_text()
        assert "default/endless" in await Hubq(plane.kubeconfig).fails("uninstall")

    await hub.client.delete(await hub.client.get(BatchJob, Key("default", "endless")))

    async def is_idle():
        return not any(each.holds_quota for each in (await hub.client.list(Workload)).objects)

    await eventually(is_idle)
    assert "would delete MutatingWebhookConfiguration" in await hubq("uninstall", "--dry-run")
    assert await hub.client.get(WebhookConfiguration, Key("", names.MANAGER))

    assert "accounts on east stay" in await hubq("uninstall")
    hub.process.kill()
    kept = [
        each
        for kind in (Workload, ClusterQueue, ResourceFlavor)
        for each in (await hub.client.list(kind)).objects
    ]
    assert len(kept) == 4 and not any(each.metadata.finalizers for each in kept)
    assert await hub.client.get(ApiService, Key("", names.LOGS_SERVICE)) is None
    assert not (await hub.client.create(job("afterwards"))).suspended

    await Hubq(worker.kubeconfig)("uninstall", "--delete-crds")
    for kind in (
        "apiextensions.k8s.io/v1 CustomResourceDefinition",
        "rbac.authorization.k8s.io/v1 ClusterRole",
    ):
        left = await worker.client.list(
            untyped(*kind.split(), False), Scope(having=(names.CHART_ROLE,))
        )
        assert left.objects == []
    assert (
        tools.helm("uninstall", "hubq", "-n", NAMESPACE, kubeconfig=worker.kubeconfig).returncode
        == 0
    )
