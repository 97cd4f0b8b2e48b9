"""What is in `deploy/`, as far as that needs no cluster."""

import json
import re
import shlex
import subprocess
from importlib.metadata import version
from typing import get_args

import pytest
import yaml

from dispatcher.api import config, names
from dispatcher.api.documents import dig
from dispatcher.api.meta import decode, encode, plain
from dispatcher.api.selector import LabelSelector
from dispatcher.install import chart
from dispatcher.install.history import History
from dispatcher.install.plan import Plan
from dispatcher.kube.manifests import describe
from tests import tools
from tests.commands import run
from tests.tools import DEPLOY

ROLES = {"hub": names.MANAGER, "worker": names.AGENT}
EVERY_FRAMEWORK = list(get_args(config.Framework))
DELETES_JOBS = {"objectRetentionPolicies": {"workloads": {"afterDeactivatedByKueue": "0s"}}}
CONFIGURATIONS = {
    "the default": {},
    "every kind": {"integrations": {"frameworks": EVERY_FRAMEWORK}},
    "deleting jobs": {"integrations": {"frameworks": ["deployment", "ray.io/rayjob"]}}
    | DELETES_JOBS,
    "no kind": {"integrations": {"frameworks": []}} | DELETES_JOBS,
    "other names": {
        "leaderElection": {"resourceName": "mine", "resourceNamespace": "123"},
        "managedJobsNamespaceSelector": {"matchLabels": {"batch": "yes"}},
        "hubq": {"logRelay": False},
    },
    "own kinds": {
        "integrations": {"frameworks": ["statefulset"], "externalFrameworks": ["Proxy.v1.a.io"]},
        "multiKueue": {
            "externalFrameworks": [
                {"name": "Batch.v2.b.io"},
                {"name": "Ox.v1.b.io/oxen"},
            ]
        },
        "hubq": {
            "kinds": [
                {"apiVersion": "c.io/v1", "kind": "Job", "suspend": "spec.suspend"}
                | {"podSets": [{"template": "spec.template"}], "children": ["JobSet"]}
            ]
        },
    }
    | DELETES_JOBS,
    "devices": {"resources": {"deviceClassMappings": [{"name": "gpu"}]}},
    "every namespace": {"managedJobsNamespaceSelector": {}},
}


def render(namespace="true", **values):
    done = tools.helm("template", "hubq", DEPLOY / "chart", "--namespace", namespace, values=values)
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.safe_load_all(done.stdout) if each]


def only(kind, manifests):
    (found,) = (each for each in manifests if each["kind"] == kind)
    return found


def essence(manifest):
    """What an API server makes of it. Rules may be grouped in any way."""
    labels = manifest.pop("metadata").get("labels", {})
    for holder in manifest.get("webhooks", [manifest]):
        holder.get("matchConditions", []).sort(key=lambda each: each["name"])
        dig(holder, "spec.matchConstraints.resourceRules", []).sort(
            key=lambda rule: rule["resources"]
        )
        dig(holder, "clientConfig.service", {}).setdefault("port", 443)
        if "rules" in holder:
            holder["rules"] = {
                (
                    group,
                    resource,
                    verb,
                    *rule.get("resourceNames", ()),
                    *rule.get("apiVersions", ()),
                )
                for rule in holder["rules"]
                for group in rule["apiGroups"]
                for resource in rule["resources"]
                for verb in rule.get("verbs") or rule["operations"]
            }
    return manifest, {label for label in labels if "aggregate-to" in label}


def test_the_charts_generated_files_are_current():
    stored = {path.name: path.read_text() for path in (DEPLOY / "chart/files").iterdir()}
    assert stored == chart.files(), "run `make chart`"
    about = yaml.safe_load((DEPLOY / "chart/Chart.yaml").read_text())
    assert about["appVersion"] == version("hubq")


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("settings", CONFIGURATIONS.values(), ids=CONFIGURATIONS)
def test_the_chart_and_hubq_install_apply_the_same_crds_roles_and_webhook(role, settings):
    rendered = render(role=role, config=settings)
    parsed, _ = config.parse(only("ConfigMap", rendered)["data"]["config.yaml"].encode())
    assert parsed == config.parse(json.dumps(settings | {"namespace": "true"}).encode())[0]

    def compared(manifests):
        own = ("Namespace", "ConfigMap", "Service", "Deployment", "PodDisruptionBudget")
        return {describe(each): essence(each) for each in manifests if each["kind"] not in own}

    assert compared(rendered) == compared(plain(Plan(ROLES[role], parsed, image="any").manifests()))


@pytest.mark.parametrize("secret", ["", "database"])
def test_the_chart_and_hubq_install_run_the_same_history_server(secret):
    rendered = render("own", role="hub", history={"enabled": True, "databaseSecret": secret})
    plan = Plan(names.MANAGER, config.Configuration(namespace="own"), image="hubq:0.1.0")

    def added(manifests):
        found = {describe(each): each for each in manifests if "history" in describe(each)}
        pod = dig(found.pop("Deployment own/hubq-history"), "spec.template.spec")
        for key in ("imagePullPolicy", "resources"):
            pod["containers"][0].pop(key, None)
        url = dig(found["Secret own/hubq-history"], "metadata.annotations")
        return pod, url, {title: essence(each) for title, each in found.items()}

    pod, url, others = added(rendered)
    assert (pod, url, others) == added(plain(plan._replace(history=History(secret)).manifests()))
    assert url == {names.HISTORY_URL: "https://hubq-history.own.svc"}
    assert ("PersistentVolumeClaim own/hubq-history" in others) == (not secret)
    assert not [each for each in render(role="hub") if "history" in describe(each)]


@pytest.mark.parametrize("role", ROLES)
def test_the_chart_runs_two_hardened_replicas(role):
    rendered = render(
        role=role, otlp={"endpoint": "http://jaeger:4318"}, serviceMonitor={"enabled": True}
    )
    deployment = only("Deployment", rendered)
    pod, labels = (
        dig(deployment, "spec.template.spec"),
        dig(deployment, "spec.template.metadata.labels"),
    )
    (container,) = pod["containers"]

    assert dig(deployment, "spec.replicas") == 2
    assert dig(only("PodDisruptionBudget", rendered), "spec.selector.matchLabels") == labels
    assert pod["securityContext"]["runAsNonRoot"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert container["resources"]["requests"].keys() == {"cpu", "memory"}
    assert container["env"][0] == {
        "name": "OTEL_EXPORTER_OTLP_ENDPOINT",
        "value": "http://jaeger:4318",
    }
    service, monitor = only("Service", rendered), only("ServiceMonitor", rendered)
    assert service["spec"]["selector"] == labels
    assert (
        dig(monitor, "spec.selector.matchLabels").items() <= service["metadata"]["labels"].items()
    )
    assert dig(monitor, "spec.endpoints.0.port") in {
        port["name"] for port in service["spec"]["ports"]
    }
    assert "ServiceMonitor" not in {each["kind"] for each in render(role=role)}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"role": "master"}, "set role to hub or worker"),
        ({"role": "hub", "config": {"namespace": "other"}}, "the release's namespace"),
        ({"role": "hub", "config": {"leaderElection": {"leaderElect": False}}}, "the same quota"),
    ],
)
def test_the_chart_refuses_values_that_cannot_work(values, complaint):
    assert complaint in tools.helm("template", "hubq", DEPLOY / "chart", values=values).stderr


def test_the_image_has_every_package_and_no_root():
    recipe = (DEPLOY / "Dockerfile").read_text()
    copied = {
        word for line in re.findall(r"^COPY (?!--)(.*) \S+$", recipe, re.M) for word in line.split()
    }
    admitted = set(re.findall(r"^!(.*)", (DEPLOY.parent / ".dockerignore").read_text(), re.M))
    assert copied == admitted >= {"dispatcher", "manager", "worker_agent", "pyproject.toml"}
    assert all((DEPLOY.parent / name).exists() for name in copied)
    assert re.findall(r"^USER (.*)", recipe, re.M) == ["65532:65532"]


@pytest.mark.slow
def test_the_compose_file_is_valid_stays_on_loopback_and_runs_commands_that_exist():
    command = [tools.path_of("docker-compose"), "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, cwd=DEPLOY.parent))["services"]

    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {
        "127.0.0.1"
    }
    assert sum("k3s" in each["image"] for each in services.values()) == 3
    for name in ("install-hub", "install-east", "install-west"):
        assert run(*services[name]["command"], "--dry-run").returncode == 0
    script = services["join"]["command"][-1].replace("\\\n", "").replace("$$worker", "east")
    join = shlex.split(re.search("hubq join.*", script)[0])
    for words in (
        join,
        *(services[each]["command"] for each in ("manager", "history", "agent-east")),
    ):
        assert "cannot use the kubeconfig /fleet/" in run(*words).stderr


def test_the_chart_takes_pod_labels_annotations_and_volumes():
    volume, mount = (
        {"name": "tls", "secret": {"secretName": "a"}},
        {"name": "tls", "mountPath": "/a"},
    )
    rendered = render(
        role="hub",
        podLabels={"azure.workload.identity/use": "true"},
        podAnnotations={"a.io/b": "c"},
        volumes=[volume],
        volumeMounts=[mount],
    )
    deployment = only("Deployment", rendered)
    template = dig(deployment, "spec.template")
    assert template["metadata"]["labels"] == dig(deployment, "spec.selector.matchLabels") | {
        "azure.workload.identity/use": "true"
    }
    assert template["metadata"]["annotations"]["a.io/b"] == "c"
    assert volume in template["spec"]["volumes"]
    assert mount in dig(template, "spec.containers.0.volumeMounts")


@pytest.mark.parametrize("settings", CONFIGURATIONS.values(), ids=CONFIGURATIONS)
def test_the_webhook_never_covers_system_namespaces_and_aks_leaves_it_alone(settings):
    hooks = only("MutatingWebhookConfiguration", render("own", role="hub", config=settings))
    selector = decode(encode(dig(hooks, "webhooks.0.namespaceSelector")), LabelSelector)
    covered = [
        name
        for name in ("kube-system", "own", "team")
        if selector.matches({"kubernetes.io/metadata.name": name, "batch": "yes"})
    ]
    assert covered == ["team"]
    assert hooks["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true"
