"""Kueue as a peer: its CRDs, and the controller that `HUBQ_KUEUE` names, if it names one."""

import base64
import os

import yaml

from dispatcher.api import names
from dispatcher.api.core import Lease, WebhookConfiguration
from dispatcher.api.meta import Key
from dispatcher.install.installer import install
from dispatcher.install.plan import Plan
from dispatcher.kube import manifests
from dispatcher.sandbox.plane import answers
from dispatcher.sandbox.processes import LOOPBACK
from tests import upstream

BINARY = os.environ.get("HUBQ_KUEUE")
NAMESPACE = "kueue-system"
HOOKED = {
    "batch/v1": ("job",),
    "/v1": ("pod",),
    names.KUEUE_API: ("workload", "clusterqueue", "resourceflavor"),
}
_IN_A_GROUP = {"matchExpressions": [{"key": names.POD_GROUP, "operator": "Exists"}]}


def crds():
    """Without v1beta1, which would need Kueue's conversion webhook."""
    for path in sorted(upstream.path("crds").glob("*.yaml")):
        crd = yaml.load(path.read_bytes(), yaml.CSafeLoader)
        crd["spec"]["versions"] = [each for each in crd["spec"]["versions"] if each["storage"]]
        # Never called. Kueue does not start unless it can put its CA here.
        unused = {
            "clientConfig": {"url": f"https://{LOOPBACK}:1"},
            "conversionReviewVersions": ["v1"],
        }
        crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": unused}
        yield crd


def webhooks(plane):
    """Kueue puts a CA of its own into those with its names, so the webhooks go into others."""
    authority = base64.b64encode(plane.pair.certificate).decode()
    for verb, adjective in (("mutate", "mutating"), ("validate", "validating")):
        hooks = [
            {
                "name": f"{verb}-{kind}.kueue.x-k8s.io",
                "clientConfig": {"url": _url(plane, verb, api, kind), "caBundle": authority},
                "rules": [_rule(api, kind, verb)],
                "objectSelector": _IN_A_GROUP if kind == "pod" else {},
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
            }
            for api, kinds in HOOKED.items()
            for kind in kinds
        ]
        for owner, content in (("kueue", []), ("peer", hooks)):
            yield {
                "apiVersion": WebhookConfiguration.resource.api_version,
                "kind": f"{adjective.title()}WebhookConfiguration",
                "metadata": {"name": f"{owner}-{adjective}-webhook-configuration"},
                "webhooks": content,
            }


def _url(plane, verb, api, kind):
    group = api.replace(".", "-").replace("/", "-")
    return f"https://{LOOPBACK}:{plane.webhook_port}/{verb}-{group}-{kind}"


def _rule(api, kind, verb):
    group, version = api.split("/")
    judges = verb == "validate"
    return {
        "apiGroups": [group],
        "apiVersions": [version],
        "resources": [f"{kind}s", *["workloads/status"] * (judges and kind == "workload")],
        "operations": ["CREATE", *["UPDATE"] * judges],
    }


async def remove_hubq(plane):
    """What would act for it, or pass for it. Its accounts stay."""
    plane.process.kill()
    leases = (await plane.client.list(Lease)).objects
    hooks = await plane.client.get(WebhookConfiguration, Key("", plane.program))
    for left in filter(None, (hooks, *(each for each in leases if each.namespace == NAMESPACE))):
        await plane.client.delete(left)


async def reinstall_hubq(plane):
    """Over what Kueue has left, as its users do."""
    url = f"https://{LOOPBACK}:{plane.webhook_port}"
    await install(plane.client, Plan(plane.program, plane.config, external_url=url), lambda _: None)


async def start(plane):
    """It becomes the plane's process. Its CRDs must be there."""
    metadata = {"name": "kueue-webhook-server-cert", "namespace": NAMESPACE}
    await plane.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}, *webhooks(plane)
    )
    settings = plane.home / "kueue.yaml"
    settings.write_text(yaml.safe_dump(_configuration(plane)))
    command = [BINARY, "--config", settings, "--kubeconfig", plane.kubeconfig]
    plane.process = plane.children.start(f"{plane.name}-kueue", command)
    await plane.process.until(lambda: answers(f"http://{LOOPBACK}:{plane.health_port}/readyz"))


async def stop(plane):
    plane.process.kill()
    for manifest in webhooks(plane):
        await plane.client.delete(await manifests.find(plane.client, manifest))


def _configuration(plane):
    return {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": NAMESPACE,
        "health": {"healthProbeBindAddress": f"{LOOPBACK}:{plane.health_port}"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": LOOPBACK, "port": plane.webhook_port, "certDir": str(plane.home)},
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"qps": -1},
        "controller": {
            "groupKindConcurrency": {"Job.batch": 5, f"Workload.{names.KUEUE_GROUP}": 10}
        },
        "integrations": {"frameworks": list(plane.config.integrations.frameworks)},
        "featureGates": {"VisibilityOnDemand": False},
    }
