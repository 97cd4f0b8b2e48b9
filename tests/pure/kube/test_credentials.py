"""What a manager or an agent reaches its own cluster with."""

import base64
import json
import os
import subprocess
import sys
from datetime import timedelta

import pytest

from dispatcher.kube import credentials
from dispatcher.kube.certificates import issue
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.kubeconfig import BadKubeconfig
from tests.simulation.world import AUTHORITY

PLUGIN = "import sys; print(open(sys.argv[1]).read())"


def kubeconfig(path, user):
    cluster = {"server": "https://hub.invalid", "certificate-authority-data": AUTHORITY}
    document = {
        "current-context": "hub",
        "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": "hub"}}],
        "clusters": [{"name": "hub", "cluster": cluster}],
        "users": [{"name": "hub", "user": user}],
    }
    path.write_text(json.dumps(document))
    return path


async def test_in_a_pod_it_sends_the_token_that_the_kubelet_has_last_written(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "ACCOUNT", tmp_path)
    with pytest.raises(BadKubeconfig, match="pass --kubeconfig"):
        await credentials.for_program(None)

    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    (tmp_path / "ca.crt").write_bytes(issue("hub", ["::1"], wall_clock()).certificate)
    access = await credentials.for_program(None)
    assert access.server == "https://[::1]:6443"
    for token in ("first", "second"):
        (tmp_path / "token").write_text(f"{token}\n")
        assert await access.authorization() == f"Bearer {token}"


async def test_a_plugin_is_run_again_once_its_token_is_due(tmp_path, monkeypatch):
    now, answer, api = wall_clock(), tmp_path / "answer", "client.authentication.k8s.io/v1"

    def grant(token):
        expiry = (now + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
        status = {"token": token, "expirationTimestamp": expiry}
        answer.write_text(
            json.dumps({"apiVersion": api, "kind": "ExecCredential", "status": status})
        )

    grant("first")
    run = {"apiVersion": api, "command": sys.executable, "args": ["-c", PLUGIN, str(answer)]}
    monkeypatch.setattr(credentials, "wall_clock", lambda: now)
    access = await credentials.for_program(kubeconfig(tmp_path / "config", {"exec": run}))
    grant("second")
    assert await access.authorization() == "Bearer first"
    now += timedelta(hours=1)
    assert await access.authorization() == "Bearer second"


async def test_a_kubeconfig_that_cannot_be_used_is_named_with_the_cause(tmp_path):
    with pytest.raises(BadKubeconfig, match="missing: there is no such file"):
        await credentials.for_program(tmp_path / "missing")


@pytest.mark.parametrize("program", ["manager", "worker_agent"])
def test_the_programs_do_not_load_the_library_that_reads_kubeconfigs(program):
    script = f"import sys, {program}.main; print('kubernetes_asyncio' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


async def test_a_token_file_is_read_again_and_may_be_missing_for_a_moment(tmp_path):
    (tmp_path / "token").write_text("first\r\n")
    access = await credentials.for_program(kubeconfig(tmp_path / "config", {"tokenFile": "token"}))
    assert await access.authorization() == "Bearer first"
    (tmp_path / "token").unlink()
    assert await access.authorization() == "Bearer first"
    (tmp_path / "token").write_text("second")
    assert await access.authorization() == "Bearer second"


PRINT_HEADER = """
import anyio, sys
from dispatcher.kube.credentials import from_kubeconfig
async def main():
    print(await (await from_kubeconfig(sys.argv[1])).authorization())
anyio.run(main)
"""
PROMPTING = """
import json, os, sys
assert json.loads(os.environ["KUBERNETES_EXEC_INFO"])["spec"]["interactive"]
print("Your code:", file=sys.stderr)
print(json.dumps({"status": {"token": input()}}))
"""


def test_a_plugin_may_ask_the_person_at_the_terminal(tmp_path):
    user = {"exec": {"command": sys.executable, "args": ["-c", PROMPTING]}}
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"123456\n")
    done = subprocess.run(
        [sys.executable, "-c", PRINT_HEADER, kubeconfig(tmp_path / "config", user)],
        stdin=terminal,
        capture_output=True,
        check=True,
    )
    for each in (keyboard, terminal):
        os.close(each)
    assert done.stderr == b"Your code:\n"
    assert done.stdout == b"Bearer 123456\n"


def unsigned_jwt(**claims):
    return f"e30.{base64.b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.x"


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({}, None),
        ({"username": "a", "password": "b"}, "Basic YTpi"),
        ({"auth-provider": {"name": "gcp", "config": {"access-token": "t"}}}, "Bearer t"),
        (
            {"auth-provider": {"name": "oidc", "config": {"id-token": unsigned_jwt(exp=2**32)}}},
            f"Bearer {unsigned_jwt(exp=2**32)}",
        ),
    ],
    ids=["anonymous", "basic", "gcp", "oidc"],
)
async def test_the_older_ways_of_logging_in_work(tmp_path, user, header):
    access = await credentials.for_program(kubeconfig(tmp_path / "config", user))
    assert await access.authorization() == header


async def test_a_plugin_may_issue_a_client_certificate_instead_of_a_token(tmp_path, monkeypatch):
    pair, loaded = issue("me", ["me"], wall_clock()), []
    status = {
        "clientCertificateData": pair.certificate.decode(),
        "clientKeyData": pair.key.decode(),
    }
    (tmp_path / "answer").write_text(json.dumps({"status": status}))
    run = {"command": sys.executable, "args": ["-c", PLUGIN, str(tmp_path / "answer")]}
    monkeypatch.setattr(credentials, "load_identity", lambda tls, *given: loaded.append(given))

    access = await credentials.for_program(kubeconfig(tmp_path / "config", {"exec": run}))

    assert (await access.authorization(), loaded) == (None, [tuple(pair)])
