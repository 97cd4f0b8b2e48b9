"""Exec plugins in a worker's kubeconfig, with a real command."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager
from datetime import timedelta
from types import SimpleNamespace

import pytest

from dispatcher.api.config import AllowedPlugin
from dispatcher.api.meta import Object, decode, encode
from dispatcher.api.multikueue import Exec
from dispatcher.kube import exec_plugin
from dispatcher.kube.errors import Unavailable
from dispatcher.kube.exec_plugin import NotAllowed, Plugin
from manager.clusters import credentials as access
from tests.pure.cluster import START
from tests.simulation import world

ALLOWED = AllowedPlugin(sys.executable, ("PROFILE",), ("PROFILE", "REGION"))
SECRET = "hunter2"


def plugin(program, allowed=ALLOWED, clock=lambda: START, **fields):
    wanted = {
        "command": sys.executable,
        "args": ["-c", f"import json, os, time; {program}"],
    } | fields
    return Plugin(decode(encode(wanted), Exec), {"server": "https://east"}, [allowed], clock)


def issuing(token, **more):
    return f"print(json.dumps({{'status': {{'token': {token}, **{more}}}}}))"


@pytest.mark.parametrize(
    ("fields", "allowed", "field"),
    [
        ({"command": f"./{SECRET}"}, ALLOWED, "user.exec is not allowed"),
        ({"env": [{"name": "LD_PRELOAD", "value": SECRET}]}, ALLOWED, r"user.exec.env\[0\]"),
        ({"env": [{"name": "REGION", "value": SECRET}]}, ALLOWED, r"user.exec.env\[0\]"),
        ({"args": ["s3", SECRET]}, ALLOWED.but(args_pattern="eks get-token.*"), "user.exec.args"),
        ({"args": [f"{SECRET}\0"]}, ALLOWED, "user.exec.args"),
    ],
)
def test_only_what_the_operator_has_listed_is_allowed(fields, allowed, field):
    with pytest.raises(NotAllowed, match=field) as refusal:
        plugin("", allowed, **fields)
    assert SECRET not in str(refusal.value)


async def test_it_is_given_the_listed_variables_and_none_of_the_managers_others(monkeypatch):
    for name in ("PROFILE", "REGION", "OTHER"):
        monkeypatch.setenv(name, "managers")
    program = issuing("json.dumps(dict(os.environ)).encode().hex()")
    own = [{"name": "PROFILE", "value": "kubeconfigs"}]
    header = await plugin(program, env=own, provideClusterInfo=True).authorization()

    given = json.loads(bytes.fromhex(header.removeprefix("Bearer ")))
    assert (given["PROFILE"], given["REGION"], given["PATH"]) == (
        "kubeconfigs",
        "managers",
        os.environ["PATH"],
    )
    assert "OTHER" not in given
    assert json.loads(given["KUBERNETES_EXEC_INFO"])["spec"]["cluster"] == {
        "server": "https://east"
    }


async def test_a_token_is_kept_until_it_nearly_expires_or_is_rejected():
    now, expiry = START, (START + timedelta(minutes=15)).isoformat()
    issuer = plugin(issuing("os.urandom(8).hex()", expirationTimestamp=expiry), clock=lambda: now)
    first = await issuer.authorization()
    now += timedelta(minutes=13)
    assert await issuer.authorization() == first
    issuer.forget()
    second = await issuer.authorization()
    now += timedelta(seconds=61)
    assert len({first, second, await issuer.authorization()}) == 3


@pytest.mark.parametrize(
    ("program", "complaint"),
    [
        (f"raise SystemExit('{SECRET}')", "exited with 1"),
        (f"print('{SECRET}')", "printed no ExecCredential"),
        (issuing(f"'{SECRET}\\r\\nHost: elsewhere'"), "printed no ExecCredential"),
        (f"[print('{SECRET}' * 999) for _ in iter(int, 1)]", "printed no ExecCredential"),
        ("time.sleep(60)", "did not finish"),
    ],
)
async def test_a_failure_is_named_without_the_plugins_output(monkeypatch, program, complaint):
    monkeypatch.setattr(exec_plugin, "_RUN_SECONDS", 0.2 if "sleep" in program else 30)
    with pytest.raises(Unavailable, match=complaint) as failure:
        await plugin(program).authorization()
    assert SECRET not in str(failure.value)


async def test_requests_that_wait_for_one_run_share_its_failure(tmp_path):
    runs = tmp_path / "runs"
    failing = plugin(f"open('{runs}', 'a').write('x'); exit(1)")
    asked = (failing.authorization() for _ in range(20))
    assert {type(each) for each in await asyncio.gather(*asked, return_exceptions=True)} == {
        Unavailable
    }
    assert runs.read_text() == "x"


async def test_visits_to_a_worker_share_one_token_until_its_kubeconfig_changes(monkeypatch):
    """The log relay makes one for each request."""
    run = {
        "command": sys.executable,
        "args": ["-c", f"import json, os; {issuing('os.urandom(8).hex()')}"],
    }
    kubeconfig, headers = json.loads(world.kubeconfig("east")), []
    kubeconfig["users"][0]["user"] = {"exec": run}
    monkeypatch.setattr(
        access, "kubeconfig_of", lambda *_: access.Kubeconfig(encode(kubeconfig), (ALLOWED,))
    )

    @asynccontextmanager
    async def connect(credentials):
        headers.append(await credentials.authorization())
        yield None

    visits = access.ShortConnections(SimpleNamespace(metrics=None), connect)
    for context in ("east", "east", ""):
        kubeconfig["current-context"] = context
        async with visits.to(Object()):
            pass
    assert headers[0] == headers[1] != headers[2]
