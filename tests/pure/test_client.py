"""Whatever a server or a proxy answers, the caller gets an object or a KubeError."""

import ssl

import pytest

from dispatcher.api.core import Event
from dispatcher.api.meta import Key, encode
from dispatcher.api.workload import Workload
from dispatcher.kube.client import Client
from dispatcher.kube.errors import Refused, Stale, Unanswered
from dispatcher.kube.transport import Credentials, Response, connect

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
        ((200, b"<html>"), Unanswered),
        ((200, b'{"spec": {"active": "maybe"}}'), Refused),
        ((403, b"<html>"), Refused),
        ((409, b"{}"), Stale),
        ((429, b"Too many requests"), Unanswered),
        ((503, b""), Unanswered),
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
    assert [each.name for each in listing.objects] == ["good"]


async def test_a_name_stays_one_segment_of_the_path():
    server = Answers(404, b"")
    await Client(server).get(Workload, Key("ml", "../secrets?x"))
    assert server.request.path.endswith("/namespaces/ml/workloads/..%2Fsecrets%3Fx")


async def test_a_host_name_that_cannot_be_encoded_is_only_unreachable(monkeypatch):
    async def encoding_like_the_system(self, host, *arguments, **options):
        host.encode("idna")

    async def anonymous():
        return None

    monkeypatch.setattr("aiohttp.ThreadedResolver.resolve", encoding_like_the_system)
    credentials = Credentials("https://api..invalid", ssl.create_default_context(), anonymous)
    async with connect(credentials) as transport:
        with pytest.raises(Unanswered, match="cannot reach"):
            await Client(transport).ping(1)
