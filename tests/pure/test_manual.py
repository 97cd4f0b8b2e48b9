"""The manual agrees with the code."""

import re
import sys

import pytest

from dispatcher.api.config import Configuration, Integrations
from dispatcher.cli.main import app
from dispatcher.commands import COMMANDS
from dispatcher.install.plan import Plan
from dispatcher.jobs import kinds, workloads
from dispatcher.kube.kubeconfig import with_token
from dispatcher.sandbox.processes import free_port
from tests import manual, references
from tests.fleet.operators import POD
from tests.pure.cluster import START

every_page = pytest.mark.parametrize(
    "page", manual.PAGES, ids=lambda page: str(page.relative_to(manual.ROOT))
)


def test_the_references_are_what_make_docs_writes():
    for name, text in references.pages().items():
        assert (manual.DOCS / "reference" / name).read_text() == text, "run `make docs`"


@every_page
def test_each_link_leads_somewhere(page):
    for target, anchor in manual.links(page):
        assert target.exists(), target
        assert not anchor or anchor in manual.anchors(target), (target.name, anchor)


def test_each_page_can_be_reached_from_the_readme():
    reached = [manual.ROOT / "README.md"]
    for page in reached:
        reached += {to for to, _ in manual.links(page) if to.suffix == ".md"} - set(reached)
    assert set(reached) == set(manual.PAGES)


@every_page
def test_each_source_file_and_test_that_it_names_exists(page):
    folders = ("dispatcher", "history_server", "manager", "worker_agent", "tests")
    files = {
        f"/{f.relative_to(manual.ROOT)}": f
        for d in folders
        for f in (manual.ROOT / d).rglob("*.py")
    }
    for name in re.findall(r"`([\w/]+\.py)`", manual.prose(page)):
        assert any(path.endswith(f"/{name}") for path in files), name
    for name, stem in re.findall(r"`(test_\w+\.py)`: `(\w+)…`", manual.prose(page)):
        sources = (files[path].read_text() for path in files if path.endswith(f"/{name}"))
        assert any(f"def test_{stem}" in source for source in sources), (name, stem)


def test_the_example_of_a_kind_gets_workloads_roles_and_the_webhook(monkeypatch):
    kind = manual.example("A kind of job", monkeypatch).MXJob
    monkeypatch.setattr(kinds, "BUILT_IN", (*kinds.BUILT_IN, kind))
    config = Configuration(integrations=Integrations((kind.framework,)))
    replicas = {"Scheduler": {"template": POD}, "Worker": {"replicas": 3, "template": POD}}

    workload = workloads.workload_for(kind.of({"spec": {"mxReplicaSpecs": replicas}}), (), START)
    manifests = Plan("hubq-agent", config, image="any").manifests()

    assert [(s.name, s.count) for s in workload.spec.pod_sets] == [("scheduler", 1), ("worker", 3)]
    assert {(m["kind"], m["metadata"]["name"]) for m in manifests if "'mxjobs'" in str(m)} == {
        ("ClusterRole", "hubq-agent"),
        ("ClusterRole", "hubq-hub-access"),
        ("MutatingWebhookConfiguration", "hubq-agent"),
        ("ValidatingAdmissionPolicy", "hubq-agent-label-edits"),
    }


def test_the_example_of_a_command_connects_and_fails_in_one_line(monkeypatch, tmp_path):
    manual.example("A command", monkeypatch, "dispatcher.commands.workers")
    monkeypatch.setitem(COMMANDS, "workers", ("workers", "List the workers."))
    monkeypatch.setenv("HUBQ_DEBUG", "1")  # Otherwise it turns logging off for later tests.
    monkeypatch.setattr("sys.excepthook", sys.excepthook)  # Typer replaces it.
    server = f"https://127.0.0.1:{free_port()}"
    (tmp_path / "kubeconfig").write_text(with_token("hub", {"server": server}, "token"))

    with pytest.raises(SystemExit, match=f"^hubq: cannot reach {server}"):
        app(["workers", "--kubeconfig", str(tmp_path / "kubeconfig")])
