"""`hubq ui`, in Chromium."""

import re
import signal
from contextlib import asynccontextmanager

import pytest
import yaml
from playwright.async_api import expect

from dispatcher.api import names
from dispatcher.api.pods import Pod
from dispatcher.sandbox import pod_log
from tests.fleet.basics import SETTINGS, eventually
from tests.fleet.command import Hubq
from tests.fleet.relay import Cable

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
PHONE = {"width": 360, "height": 640}

expect.set_options(timeout=30_000)


@asynccontextmanager
async def opened(browser, hubq, visit=True, **options):
    """Nothing may be loaded from elsewhere, and no script may fail."""
    async with hubq.started("ui") as ui:
        await ui.prints("Ctrl-C:\n")
        link, mishaps = await ui.prints("\n"), []
        base = link.partition("/#")[0]
        page = await browser.new_page(base_url=base, **options)
        page.on("pageerror", mishaps.append)
        page.on("request", lambda each: each.url.startswith(base) or mishaps.append(each.url))
        if visit:
            await page.goto(link)
        page.ui, page.fragment = ui, link.partition("#")[2]
        yield page
        await page.close()
    assert mishaps == []


def row_of(page, name):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True))


async def test_a_researcher_finds_follows_and_steers_her_jobs(world, history, ann, browser):
    hub = world.hub
    await world.dispatch(east=1)
    train = await hub.submit("train")
    await train.running()
    waiting = await hub.submit("waiting")
    async with opened(browser, ann.hubq) as page:
        await expect(page.get_by_text("Only the fleet's operators")).to_be_visible()
        assert "key" not in page.url
        await page.get_by_role("link", name="Teams").click()
        await expect(page.get_by_role("table", name="Quota")).to_contain_text(f"{world.name}/queue")
        await expect(page.get_by_role("table", name="Usage")).to_contain_text(world.name)

        await page.get_by_role("link", name="Jobs").click()
        await expect(page.locator("tbody tr")).to_have_count(2)
        await page.get_by_label("Name", exact=True).press_sequentially("wait")
        await expect(page).to_have_url(re.compile(r"/jobs\?search=wait$"))
        await page.reload()
        await expect(page.locator("tbody tr")).to_have_count(1)
        await page.get_by_role("link", name="waiting", exact=True).press("Enter")
        await expect(page.get_by_label("Why it waits on each worker")).to_contain_text(
            "Needs 1 cpu, 0 free"
        )
        await page.get_by_role("button", name="Hold").press("Enter")
        await expect(page.get_by_role("button", name="Resume")).to_be_focused()
        await eventually(lambda: not waiting.workload.spec.active)
        await page.keyboard.press("Enter")
        await page.get_by_label("Priority class").select_option("low")
        await page.get_by_role("button", name="Set priority").click()
        await eventually(lambda: waiting.workload.priority == -10 and waiting.workload.spec.active)

        await page.goto(f"/jobs/{world.name}/job/train")
        log = page.get_by_role("region", name="Log")
        await expect(log).to_contain_text("started on east")
        ((side, pod),) = train.pods
        await side.edit(Pod, pod.name, lambda each: each.with_annotation(pod_log.LOG, MARKUP))
        await expect(log).to_contain_text(MARKUP)
        await page.get_by_role("button", name="Delete").click()
        await page.get_by_role("button", name="Stop and delete it").click()
        await expect(page.get_by_text("was deleted while it ran on worker east")).to_be_visible()
        await expect(page.get_by_role("status")).to_be_focused()
        await page.reload()
        await expect(log).to_contain_text(MARKUP)
        await expect(page.get_by_role("button", name="Delete")).to_have_count(0)
        await page.goto("/jobs?state=deleted")
        await expect(row_of(page, "train")).to_be_visible()


@pytest.mark.slow
async def test_it_updates_within_two_seconds_and_keeps_scroll_and_focus(world, history, browser):
    hub = world.hub
    await world.dispatch(hub=1, east=1)
    jobs = [
        await hub.submit(f"job-{number:02}", runs=0 if number < 3 else "inf")
        for number in range(56)
    ]
    await world.quiet()
    async with opened(browser, hub.hubq) as page:
        await expect(page.get_by_role("region", name="east")).to_contain_text("Ready")
        await page.goto(f"/jobs?namespace={world.name}")
        await expect(page.locator("tbody tr")).to_have_count(50)
        first = await page.locator("tbody a").all_inner_texts()
        chosen = page.get_by_role("link", name=first[30], exact=True)
        await chosen.focus()
        place = (await chosen.bounding_box())["y"]
        assert await page.evaluate("scrollY") > 500

        await hub.submit("newcomer")
        await expect(row_of(page, "newcomer")).to_have_count(1, timeout=2000)
        await expect(chosen).to_be_focused()
        assert (await chosen.bounding_box())["y"] == pytest.approx(place, abs=2)

        first = await page.locator("tbody a").all_inner_texts()
        await page.get_by_role("link", name="Next").click()
        await expect(page.locator("tbody tr")).to_have_count(7)
        listed = first + await page.locator("tbody a").all_inner_texts()
        assert sorted(listed) == [*(each.name for each in jobs), "newcomer"]


@pytest.mark.slow
async def test_every_page_fits_a_phone_in_both_themes_and_links_to_the_operators_tools(
    world, history, browser
):
    hub = world.hub
    links = {
        "trace": "https://a.example/{traceId}",
        "logs": "https://b.example/?q={namespace}/{name}",
    }
    await hub.restart({"hubq": SETTINGS["hubq"] | {"links": links}})
    await world.dispatch(east=1)
    job = await hub.submit("a" * 60, annotations={names.CLUSTERS: "east"})
    await job.running()
    async with opened(browser, hub.hubq, viewport=PHONE, color_scheme="dark") as page:
        for path in ("/", "/teams", "/jobs", f"/jobs/{world.name}/job/{job.name}"):
            await page.goto(path)
            await expect(page.locator(".card").first).to_be_visible()
            assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        for name, url in (
            ("Trace", f"https://a.example/{job.workload.uid.replace('-', '')}"),
            ("All logs", f"https://b.example/?q={world.name}/{job.name}"),
        ):
            await expect(page.get_by_role("link", name=name)).to_have_attribute("href", url)
        await expect(page.locator("body")).to_have_css("background-color", "rgb(13, 17, 24)")
        await page.get_by_role("button", name="Theme").click()
        await expect(page.locator("body")).to_have_css("background-color", "rgb(244, 246, 250)")


@pytest.mark.slow
async def test_a_history_that_hangs_hides_no_job_that_exists(world, history, ann, browser):
    await world.dispatch(east=1)
    await (await world.hub.submit("train")).running()
    world.hub.plane.history_server.process.send_signal(signal.SIGSTOP)
    async with opened(browser, ann.hubq) as page:
        await page.goto("/jobs")
        await expect(page.get_by_text("the history is too slow")).to_be_visible()
        await page.get_by_role("link", name="train").click()
        await expect(page.get_by_role("button", name="Hold")).to_be_visible()
    await (await world.hub.submit("next", cpu=0, runs=0)).ended()


@pytest.mark.slow
async def test_each_state_without_data_says_what_to_do(world, ann, browser, tmp_path):
    await world.dispatch(east=1)
    async with Cable(world.hub.plane) as cable:
        kubeconfig = yaml.safe_load(ann.kubeconfig.read_text())
        kubeconfig["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{cable.port}"
        (tmp_path / "cabled").write_text(yaml.safe_dump(kubeconfig))
        async with opened(browser, Hubq(tmp_path / "cabled")) as page:
            for path, advice in (
                ("/teams", "This hub keeps no history"),
                ("/jobs?namespace=default", "Ask the hub's admin for the role"),
                ("/jobs?search=nothing", "Clear the filters"),
                (f"/jobs?selector={MARKUP}", MARKUP),
                (f"/jobs/{world.name}/job/none%E0%A4", "There is no such job"),
                ("/jobs", "Submit one with hubq run"),
            ):
                await page.goto(path)
                await expect(page.get_by_role("main")).to_contain_text(advice)
            await world.hub.submit("train")
            await expect(row_of(page, "train")).to_be_visible()

            cable.cut()
            await expect(page.get_by_role("alert")).to_contain_text("The hub does not answer")
            await expect(row_of(page, "train")).to_be_visible()
            await page.reload()
            await expect(page.get_by_text("Loading")).to_be_visible()
            cable.heal()
            await expect(row_of(page, "train")).to_be_visible()

            stranger = await browser.new_page()
            await stranger.goto(page.url)
            await expect(stranger.get_by_role("main")).to_contain_text("lacks the key")
            page.ui.process.kill()
            await expect(page.get_by_role("alert")).to_contain_text("Start it again with hubq ui")
