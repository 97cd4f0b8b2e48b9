"""Whatever a server or a proxy answers, the caller gets an object or a KubeError."""

import ssl

import anyio
import pytest
from aiohttp import test_utils, web

from dispatcher.api.core import Event
from dispatcher.api.meta import Key, encode
from dispatcher.api.workload import Workload
from dispatcher.kube.client import Client
from dispatcher.kube.errors import Conflict, Refused, Unavailable
from dispatcher.kube.http import connect
from dispatcher.kube.transport import Credentials, Response
from tests.simulation import loop

KEY = Key("ml", "w")


class Answers:
    def __init__(self, *response):
        self.response = Response(*response)

    async def send(self, request):
        self.request = request
        return self.response


@pytest.mark.parametrize(
    ("response", "error"),
    [
        ((200, b"<html>"), Unavailable),
        ((200, b"[]"), Unavailable),
        ((403, b"<html>"), Refused),
        ((409, b"{}"), Conflict),
        ((429, b"Too many requests"), Unavailable),
        ((503, b""), Unavailable),
    ],
)
async def test_a_bad_reply_is_a_kube_error(response, error):
    with pytest.raises(error):
        await Client(Answers(*response)).get(Workload, KEY)


async def test_an_event_comes_back_without_its_empty_fields():
    assert await Client(Answers(200, b'{"involvedObject": {}}')).get(Event, KEY)


async def test_one_malformed_object_does_not_spoil_a_list():
    items = [{"metadata": {"name": "bad"}, "spec": {"active": 1}}, {"metadata": {"name": "good"}}]
    page = encode({"metadata": {"resourceVersion": "1"}, "items": items})
    listing = await Client(Answers(200, page)).list(Workload)
    readable = {each.name: not each.unreadable for each in listing.objects}
    assert readable == {"bad": False, "good": True}


async def test_an_unreadable_object_keeps_its_readable_fields_and_is_never_written():
    stored = {"metadata": {"name": "w"}, "spec": {"active": "maybe", "queueName": "q"}}
    client = Client(Answers(200, encode(stored | {"status": {"clusterName": "east"}})))
    found = await client.get(Workload, KEY)
    assert (found.spec.queue_name, found.status.cluster_name) == ("q", "east")
    assert "$.spec.active" in found.unreadable
    with pytest.raises(Refused, match="is unreadable"):
        await client.update(found.with_spec(priority=1))


@pytest.mark.parametrize("name", ["a/b", "100%", ".."])
async def test_a_name_that_no_object_can_have_is_not_asked_for(name):
    assert await Client(Answers(400, b"")).get(Workload, Key("ml", name)) is None


async def test_a_name_stays_one_segment_of_the_path():
    server = Answers(404, b"")
    await Client(server).get(Workload, Key("ml", "secrets?x"))
    assert server.request.path.endswith("/namespaces/ml/workloads/secrets%3Fx")


async def test_a_host_name_that_cannot_be_encoded_is_only_unreachable(monkeypatch):
    async def encoding_like_the_system(self, host, *arguments, **options):
        host.encode("idna")

    monkeypatch.setattr("aiohttp.ThreadedResolver.resolve", encoding_like_the_system)
    credentials = Credentials("https://api..invalid", ssl.create_default_context())
    async with connect(credentials) as transport:
        with pytest.raises(Unavailable, match="cannot reach"):
            await Client(transport).ping(Workload, 1)


def test_a_server_that_asks_for_a_pause_gets_it_for_that_kind_alone():
    async def seconds_until_each_is_sent():
        client, began = Client(Answers(429, b"", 7)), anyio.current_time()
        waits = []
        for kind in (Workload, Event, Workload):
            with pytest.raises(Unavailable):
                await client.get(kind, KEY)
            waits.append(round(anyio.current_time() - began))
        await client.ping(Workload, 5)
        return [*waits, round(anyio.current_time() - began)]

    assert loop.run(seconds_until_each_is_sent) == [0, 0, 7, 7]


async def test_an_error_that_quotes_the_token_is_reported_without_it():
    async def refuse(request):
        return web.json_response({"message": f"{request.headers['Authorization']}?"}, status=401)

    async def token():
        return "Bearer hunter2"

    app, rejections = web.Application(), []
    app.router.add_get("/{path:.*}", refuse)
    async with test_utils.TestServer(app, host="127.0.0.1") as server:
        tls, url = ssl.create_default_context(), str(server.make_url(""))
        credentials = Credentials(url, tls, token, on_unauthorized=lambda: rejections.append(1))
        async with connect(credentials) as transport:
            with pytest.raises(Refused, match=r"^Bearer \(the token\)\?$"):
                await Client(transport).get(Workload, KEY)
    assert rejections == [1]


async def test_a_list_without_a_version_is_not_from_kubernetes():
    with pytest.raises(Unavailable, match="not that of a Kubernetes"):
        await Client(Answers(200, b'{"metadata": {"resourceVersion": ""}}')).list(Workload)


async def test_a_proxy_login_that_cannot_be_sent_is_only_unreachable():
    proxy = "http://a%3Ab:hunter2@127.0.0.1:1"
    credentials = Credentials("https://127.0.0.1:1", ssl.create_default_context(), proxy=proxy)
    async with connect(credentials) as transport:
        with pytest.raises(Unavailable, match="its host or proxy is malformed"):
            await Client(transport).ping(Workload, 1)


async def test_what_is_cached_has_no_managed_fields_and_no_patch_names_them():
    metadata = {"name": "w", "resourceVersion": "1", "managedFields": [{"manager": "x"}]}
    server = Answers(200, encode({"metadata": metadata, "spec": {"unknown": 1}}))
    found = await Client(server).get(Workload, KEY)
    assert found.stored() == {
        "metadata": {"name": "w", "resourceVersion": "1"},
        "spec": {"unknown": 1},
    }
    await Client(server).update(found.with_spec(priority=1))
    assert b"managedFields" not in server.request.body
