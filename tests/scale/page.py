"""`python -m tests.scale.page [JOBS]` opens the page of jobs in Chromium, with 50,000 waiting."""

import gc
import shutil
import ssl
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import anyio
from aiohttp import web
from playwright.async_api import async_playwright, expect

from dispatcher.api import names
from dispatcher.install.log_relay import PROXY_AUTHORITY, PROXY_SETTINGS
from dispatcher.kube.certificates import issue
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.credentials import load_identity
from tests import figures
from tests.fleet.command import Hubq
from tests.fleet.history.test_ui import opened
from tests.scale.fleet import Shape
from tests.scale.front import Front
from tests.scale.trial import seeded
from tests.simulation.server import OPERATOR

WATCH_SECONDS = 20


class Aggregating(Front):
    """Passes the manager's own API on to it, as the hub's API server does."""

    def aggregate(self, url):
        pair, tls = issue("proxy", ["proxy"], wall_clock()), ssl.create_default_context()
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        load_identity(tls, *pair)
        self._url, self.session = (
            url,
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)),
        )
        data = {
            PROXY_AUTHORITY: pair.certificate.decode(),
            "requestheader-username-headers": '["User"]',
        }
        self.servers["hub"].create(
            "configmaps", {"metadata": PROXY_SETTINGS._asdict(), "data": data}
        )

    async def _handle(self, call):
        if call.path.endswith("/selfsubjectreviews"):
            return web.json_response({"status": {"userInfo": {"username": OPERATOR}}})
        if names.LOGS_API not in call.path:
            return await super()._handle(call)
        url = self._url + call.path.removeprefix("/hub")
        async with self.session.get(url, params=call.query, headers={"User": OPERATOR}) as reply:
            return web.Response(status=reply.status, body=await reply.read())


async def seconds_to_open(page, path):
    began = time.perf_counter()
    await page.goto(path)
    await expect(page.locator("tbody tr").first).to_be_visible()
    return round(time.perf_counter() - began, 2)


async def main(count=50_000):
    front, rows = Aggregating(), {}
    with TemporaryDirectory() as root:
        async with (
            seeded(root, Shape(workers=10), front) as trial,
            async_playwright() as playwright,
        ):
            manager = trial.manager
            trial.fleet.grow_to(int(count))
            front.aggregate(manager.url)
            manager.start()
            await manager.ready()
            await manager.idle(3)
            browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
            async with (
                front.session,
                opened(browser, Hubq(Path(root, "kubeconfig")), visit=False) as page,
            ):
                rows["Opening it, as the first to ask (s)"] = await seconds_to_open(
                    page, f"/jobs#{page.fragment}"
                )
                await expect(page.get_by_role("link", name="Waiting")).to_contain_text(
                    f"{int(count):,}"
                )
                rows["Opening it again (s)"] = await seconds_to_open(page, "/jobs?page=500")
                rows["Opening a search by name (s)"] = await seconds_to_open(
                    page, "/jobs?search=777"
                )
                before = manager.cpu_seconds
                await anyio.sleep(WATCH_SECONDS)
                share = (manager.cpu_seconds - before) / WATCH_SECONDS
                rows["The manager's CPU while it is open (% of a core)"] = round(100 * share)
    print(figures.table([""], {title: [figure] for title, figure in rows.items()}))


if __name__ == "__main__":
    gc.disable()
    anyio.run(main, *sys.argv[1:])
