"""`hubq sandbox`: it works, and leaves nothing running."""

import json
import os
import re
import signal
import subprocess
import time
import urllib.request
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
import yaml

from dispatcher.sandbox import binaries
from tests import manual
from tests.commands import fails, path_of, run

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def home(tmp_path, monkeypatch):
    binaries.fetch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    yield tmp_path / "hubq" / "sandbox"
    run("hubq", "sandbox", "down")


def processes(home):
    """Those that hold the sandbox's lock, which each inherits, or name its directory."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            files = [str(each.readlink()) for each in (process / "fd").iterdir()]
            if str(home) in " ".join([*files, (process / "cmdline").read_text()]):
                found.append(int(process.name))
    return found


def listening_addresses(pids):
    sockets = {
        str(fd.readlink())
        for pid in pids
        for fd in Path(f"/proc/{pid}/fd").iterdir()
        if fd.exists()
    }
    listening = {"tcp": "0A", "tcp6": "0A", "udp": "07", "udp6": "07"}
    return {
        row[1].partition(":")[0]
        for table, state in listening.items()
        if Path("/proc/net", table).exists()
        for row in map(str.split, Path("/proc/net", table).read_text().splitlines()[1:])
        if row[3] == state and f"socket:[{row[9]}]" in sockets
    }


def kubectl(home, *arguments):
    command = [binaries.directory() / "kubectl", "--kubeconfig", home / "hub.kubeconfig"]
    return subprocess.check_output([*command, "--cache-dir", home / "cache", *arguments], text=True)


def without_what_varies(printed):
    times = r"\b\d+[sm]\b|[-\d]{10} [:\d]{5}"
    varying = rf"worker\d|{times}|\b[0-9a-f]{{32}}\b|(?:(?<=transcribe-)|(?<=check-))\w{{5}}"
    return re.sub(varying, "_", printed.replace("sa:ann", "ann")).split()


def follow(page, home, user="hub"):
    """Runs each of its commands. One whose output is shown is repeated until it prints that."""
    tools = f"{path_of('hubq').parent}:{binaries.directory()}:{os.environ['PATH']}"
    own = {"PATH": tools, "KUBECONFIG": home / f"{user}.kubeconfig", "KUBECACHEDIR": home / "cache"}
    shell = partial(subprocess.run, env=os.environ | own, cwd=manual.ROOT, text=True)
    steps = list(manual.session(manual.DOCS / page))
    assert len(steps) > 5
    for command, shown in steps:
        deadline, wanted = time.monotonic() + 60, without_what_varies(shown)
        while True:
            done = shell(["bash", "-ec", command], capture_output=True)
            if not shown or without_what_varies(done.stdout) == wanted:
                break
            assert time.monotonic() < deadline, (command, done.stdout, done.stderr)
        assert done.returncode == 0, (command, done.stderr)


def add_researcher(home, name, namespace):
    create, account = ("create", "-n", namespace), f"--serviceaccount={namespace}:{name}"
    kubectl(home, *create, "serviceaccount", name)
    kubectl(home, *create, "rolebinding", name, "--clusterrole=edit", account)
    kubeconfig = yaml.safe_load((home / "hub.kubeconfig").read_text())
    kubeconfig["users"][0]["user"] = {"token": kubectl(home, *create, "token", name).strip()}
    kubeconfig["contexts"][0]["context"]["namespace"] = namespace
    (home / f"{name}.kubeconfig").write_text(yaml.safe_dump(kubeconfig))


@pytest.mark.slow
def test_the_demo_tells_its_story_and_leaves_a_fleet_to_use(home):
    done = run("hubq", "sandbox", "demo")
    assert done.returncode == 0, done.stderr
    assert "There is no kubelet" in done.stdout
    story = re.findall(r"s +train +([a-z-]+) *(\S*)", done.stdout)
    assert [state for state, _ in story] == [
        *("queued", "offered", "running", "evicted"),
        *("queued", "offered", "re-admitted", "completed"),
    ]
    assert dict(story)["running"] != dict(story)["re-admitted"]
    gangs = re.findall(r"s +gang-\d +running *(\S*)", done.stdout)
    assert len(gangs) == 3 and "worker1" not in gangs

    url = done.stdout.split()[-1]
    with urllib.request.urlopen(url.replace("/trace/", "/api/traces/")) as response:
        spans = {span["operationName"] for span in json.load(response)["data"][0]["spans"]}
    assert spans >= {"cycle 1", "cycle 2", f"evict from {dict(story)['running']}"}

    page = re.search(r"in a browser:\n(\S+)/#key=(\S+)", done.stdout)
    asking = urllib.request.Request(
        f"{page[1]}/api/jobs", b"{}", {"Authorization": f"Bearer {page[2]}"}
    )
    with urllib.request.urlopen(asking) as response:
        listed = json.load(response)
    assert (len(listed["jobs"]), listed["notes"]) == (7, [])

    assert listening_addresses(processes(home)) == {"0100007F"}
    assert "running already" in fails("hubq", "sandbox", "up")
    job = kubectl(home, "create", "-f", EXAMPLES / "job.yaml", "-o", "name").strip()
    kubectl(home, "wait", "--for=condition=Complete", "--timeout=60s", job)

    assert run("hubq", "sandbox", "down").stdout == "Stopped the sandbox.\n"
    assert processes(home) == []
    assert run("hubq", "sandbox", "down").stdout == "No sandbox is running.\n"


@pytest.mark.slow
def test_the_tutorial_and_the_guides_work_after_the_demo(home):
    assert run("hubq", "sandbox", "demo").returncode == 0
    job = kubectl(home, "create", "-f", EXAMPLES / "job.yaml", "-o", "name").strip()
    kubectl(home, "wait", "--for=condition=Complete", "--timeout=60s", job)
    follow("tutorial.md", home)
    kubectl(home, "delete", "jobs", "--all", "-n", "vision")
    add_researcher(home, "ann", "vision")
    follow("jobs.md", home, "ann")
    follow("nodes.md", home)


@pytest.mark.slow
def test_three_teams_share_two_gpu_models_as_the_guide_says(home):
    assert run("hubq", "sandbox", "up").returncode == 0
    follow("teams.md", home)


@pytest.mark.parametrize("victim", ["the command", "the supervisor"])
@pytest.mark.slow
def test_an_interrupted_start_leaves_nothing_running(home, victim):
    command = [path_of("hubq"), "sandbox", "up", "--workers", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as up:
        next(line for line in up.stdout if "API servers" in line)
        while len(processes(home)) < 3:  # The line comes before the servers that it announces.
            assert up.poll() is None
        if victim == "the command":
            up.send_signal(signal.SIGINT)
        else:
            os.kill(int(home.with_suffix(".lock").read_text()), signal.SIGKILL)
    assert up.returncode != 0
    assert processes(home) == []


def test_a_failed_start_names_the_server_and_leaves_nothing_running(home, tmp_path, monkeypatch):
    real = binaries.directory()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    binaries.directory().mkdir(parents=True)
    (binaries.directory().parent / "complete").touch()
    for name in ("etcd", "jaeger-all-in-one"):
        (binaries.directory() / name).symlink_to(real / name)
    (binaries.directory() / "kube-apiserver").write_text("#!/bin/sh\necho out of memory\nexit 1\n")
    (binaries.directory() / "kube-apiserver").chmod(0o755)

    assert "apiserver did not start: out of memory" in fails("hubq", "sandbox", "up", "--workers=1")
    assert processes(home) == []


@pytest.mark.slow
def test_a_configuration_file_reaches_every_program(home, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("integrations:\n  framework: [pod]\n")
    assert "integrations.framework" in fails("hubq", "sandbox", "up", "--config", config)
    assert processes(home) == []

    config.write_text(
        "# Pods too\nintegrations:\n  frameworks: [pod]\n", "utf-8-sig", newline="\r\n"
    )
    done = run("hubq", "sandbox", "up", "--workers=1", "--config", config)
    assert done.returncode == 0, done.stderr
    queued = "--labels=kueue.x-k8s.io/queue-name=user-queue"
    kubectl(home, "run", "plain", "--image=any", queued)
    status = r"--for=jsonpath={.metadata.annotations.hubq\.dev/status}=Dispatched to worker worker1"
    kubectl(home, "wait", "pod/plain", status, "--timeout=60s")
