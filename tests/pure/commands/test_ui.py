"""Who may use `hubq ui`."""

import pytest
from aiohttp.test_utils import TestClient, TestServer

from dispatcher.commands.ui import server

KEY = {"Authorization": "Bearer right"}


class Data:
    """It stands for all of the page's data."""

    def __getattr__(self, name):
        async def answer(*_):
            return name

        return answer


@pytest.fixture
async def client():
    async with TestClient(TestServer(server.application("right", None, Data(), Data()))) as client:
        yield client


@pytest.mark.parametrize("given", [None, "Bearer wrong", "Bearer ", "Bearer rïght", "right"])
async def test_no_data_is_served_and_nothing_done_without_the_key(client, given):
    paths = [each.canonical for each in client.app.router.resources() if "/api/" in each.canonical]
    assert len(paths) == 8
    for path in paths:
        reply = await client.post(path, json={}, headers={"Authorization": given} if given else {})
        assert reply.status == 401
    assert await (await client.post("/api/fleet", json={}, headers=KEY)).json() == "workers"


async def test_another_web_site_can_neither_call_nor_frame_it(client):
    renamed = await client.post("/api/fleet", json={}, headers=KEY | {"Host": "example.com"})
    assert renamed.status == 403
    preflight = await client.options("/api/fleet", headers={"Origin": "https://example.com"})
    assert "Access-Control-Allow-Origin" not in preflight.headers
    page = await client.get("/jobs")
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert "right" not in await page.text()
