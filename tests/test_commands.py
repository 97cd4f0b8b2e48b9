"""What the commands do before they reach a cluster."""

import os

import pytest
import yaml

from dispatcher.api import names
from tests import upstream
from tests.commands import fails, run

PROGRAMS = [names.MANAGER, names.AGENT]


def dry_run(*arguments):
    done = run("hubq", "install", *arguments, "--dry-run", "--kubeconfig", "/nonexistent")
    assert done.returncode == 0, done.stderr
    return list(yaml.safe_load_all(done.stdout)), done.stderr


@pytest.mark.parametrize(("role", "program"), [("hub", names.MANAGER), ("worker", names.AGENT)])
def test_a_dry_run_prints_all_that_would_be_applied(role, program):
    inside, _ = dry_run(role, "--image", "hubq:1")
    outside, _ = dry_run(role, "--external-url", "https://127.0.0.1:9443")

    def named(manifests):
        return {(each["kind"], each["metadata"]["name"]) for each in manifests}

    assert named(outside) >= {
        ("Namespace", "kueue-system"),
        ("CustomResourceDefinition", "workloads.kueue.x-k8s.io"),
        ("ServiceAccount", program),
        ("MutatingWebhookConfiguration", program),
    }
    assert {kind for kind, _ in named(inside) - named(outside)} == {
        "Deployment",
        "Service",
        "ConfigMap",
    }
    assert "*" not in yaml.safe_dump([each["rules"] for each in inside if "rules" in each])


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--image", "hubq:1", "--external-url", "https://127.0.0.1:1"],
        ["--external-url", "http://127.0.0.1:1"],
        ["--external-url", "https://127.0.0.1:port"],
    ],
)
def test_install_needs_one_place_to_run_the_program(arguments):
    done = run("hubq", "install", "hub", "--dry-run", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert "--external-url" in done.stderr


def test_kueues_shipped_configuration_loads_with_one_warning():
    path = upstream.path("controller_manager_config.yaml")
    _, warnings = dry_run("hub", "--image", "hubq:1", "--config", path)
    (warning,) = warnings.splitlines()
    for inert in ("clientConnection", "controller", "statefulset"):
        assert inert in warning
    assert "batch/job" not in warning


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_misspelt_key_stops_a_program_with_its_path(program, tmp_path):
    (tmp_path / "config.yaml").write_text("multiKueue:\n  workerLostTimeot: 1m\n")
    line = fails(program, "--config", tmp_path / "config.yaml", "--kubeconfig", "/nonexistent")
    assert line.endswith("config.yaml: multiKueue.workerLostTimeot: unknown key")


@pytest.mark.parametrize("program", PROGRAMS)
def test_outside_a_pod_a_program_asks_for_a_kubeconfig(program):
    outside = {key: value for key, value in os.environ.items() if "KUBERNETES" not in key}
    assert "pass --kubeconfig" in fails(program, env=outside)


def test_a_tracing_setting_that_cannot_work_is_named():
    environment = os.environ | {"OTEL_TRACES_EXPORTER": "jeager"}
    line = fails(names.MANAGER, "--kubeconfig", "/nonexistent", env=environment)
    assert "OTEL_TRACES_EXPORTER: 'jeager'" in line
