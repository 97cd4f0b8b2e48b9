"""The history is turned on for one test, under the running manager."""

import shutil

import pytest
from playwright.async_api import async_playwright

from tests.fleet.commands.researcher import Researcher
from tests.fleet.history.switch import turn_on


@pytest.fixture
async def history(world):
    await turn_on(world)


@pytest.fixture
async def ann(world, tmp_path):
    return await Researcher.of(world, tmp_path)


@pytest.fixture
async def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs Chromium on the PATH")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium)
