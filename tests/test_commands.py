"""What the commands do before they reach a cluster."""

import os
import subprocess

import pytest
import yaml

from dispatcher.api import names
from dispatcher.sandbox import binaries
from dispatcher.sandbox.processes import free_port
from tests import upstream
from tests.commands import fails, path_of, run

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
    for inert in ("clientConnection", "controller"):
        assert inert in warning
    assert "statefulset" not in warning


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


ON_A_CLUSTER = {
    "jobs": ["-A", "-o", "json"],
    "explain": ["job/a", "-n", "ml"],
    "logs": ["job/a", "-n", "ml", "-f", "--tail", "5", "-c", "a", "--index", "1", "--previous"],
    "status": ["--watch", "-A", "-o", "json"],
    "history": ["-A", "--since", "30d", "--state", "deleted"],
    "usage": ["--by", "user", "--since", "2026-01-01", "-o", "csv"],
    "run": ["--image", "a", "--gpus", "1"],
    "hold": ["job/a", "job/b"],
    "resume": ["-l", "a=b"],
    "priority": ["job/a", "high"],
    "move": ["job/a", "--to", "east"],
    "doctor": [],
    "join": ["a", "--worker-kubeconfig", "/nonexistent", "--label", "a.io/b=c", "--dry-run"],
    "leave": ["a", "--force", "--dry-run"],
    "cordon": ["a", "--dry-run"],
    "drain": ["a", "--timeout", "1m30s", "--dry-run"],
    "uncordon": ["a", "--dry-run"],
    "install": ["hub", "--image", "hubq:1"],
    "uninstall": ["--dry-run"],
}


@pytest.fixture
def kubeconfig(tmp_path):
    """Its two contexts lead to ports that nothing listens on."""
    ports = {"first": free_port(), "second": free_port()}
    file = {
        "current-context": "first",
        "contexts": [{"name": n, "context": {"cluster": n, "user": "me"}} for n in ports],
        "clusters": [
            {"name": n, "cluster": {"server": f"https://127.0.0.1:{p}"}} for n, p in ports.items()
        ],
        "users": [{"name": "me", "user": {"token": "secret-token"}}],
    }
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(file))
    return tmp_path / "kubeconfig", ports


@pytest.mark.parametrize("command", ON_A_CLUSTER)
@pytest.mark.slow
def test_each_command_takes_a_context_and_fails_in_one_line(command, kubeconfig):
    path, ports = kubeconfig
    line = fails(
        "hubq", command, *ON_A_CLUSTER[command], "--kubeconfig", path, "--context", "second"
    )
    assert line.startswith(f"hubq: cannot reach https://127.0.0.1:{ports['second']}")
    assert "see that the cluster is up" in line


@pytest.mark.slow
def test_the_kubeconfig_may_come_from_the_environment_or_before_the_command(kubeconfig):
    path, ports = kubeconfig
    environment = os.environ | {"KUBECONFIG": f"/nonexistent{os.pathsep}{path}"}
    assert str(ports["first"]) in fails("hubq", "jobs", env=environment)
    assert str(ports["second"]) in fails(
        "hubq", "--kubeconfig", path, "--context", "second", "jobs"
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["logs"], "job/NAME"),
        (["stauts"], "No such command"),
        (["jobs", "-o", "xml"], "'xml'"),
        (["jobs", "-n", "a/../b"], "lower-case"),
        (["drain", "east", "--timeout", "soon"], "such as 90s"),
        (["join", "East\n", "--worker-kubeconfig", "f"], "lower-case"),
        (["join", "east", "--worker-kubeconfig", "f", "--label", "a=b,c=d"], "such as region=eu"),
        (["join", "east", "--worker-kubeconfig", "f", "--server", "http://a"], "https"),
        (["join", "east", "--worker-kubeconfig", "f", "--queue", "gpus"], "NAMESPACE/NAME"),
    ],
)
def test_a_misused_command_says_how_in_one_line(arguments, cause):
    done = run("hubq", *arguments, "--kubeconfig", "/nonexistent")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert cause in line and line.endswith("--help`")


def test_it_is_a_plugin_of_kubectl():
    binaries.fetch()
    command = [binaries.directory() / "kubectl", "hubq", "--help"]
    listed = subprocess.check_output(command, env={"PATH": str(path_of("hubq").parent)}, text=True)
    assert all(f"\n  {name} " in listed for name in ON_A_CLUSTER)


def imported_for_help(*arguments):
    """The time itself would depend on what else the machine does."""
    done = run("hubq", *arguments, "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    lines = done.stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_the_list_of_commands_imports_nothing_slow():
    imported = imported_for_help()
    assert "typer" in imported
    assert not imported & {"aiohttp", "anyio", "asyncio", "msgspec", "rich", "yaml"}


@pytest.mark.parametrize("arguments", [["join"], ["status"], ["install"], ["sandbox", "up"]])
def test_a_commands_help_imports_nothing_that_only_running_it_needs(arguments):
    imported = imported_for_help(*arguments)
    assert "typer" in imported
    assert not imported & {"aiohttp", "kubernetes_asyncio", "rich"}
