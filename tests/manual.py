"""Reads the manual, so that tests can hold it to the code."""

import re
import sys
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    """Each as the file that it leads to, and the anchor there."""
    for target in re.findall(r"\]\((?!https?:)([^)]*)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def example(heading, monkeypatch, name="example"):
    """Imports the code under a heading of the architecture page, as a module of this name."""
    section = (DOCS / "architecture.md").read_text().split(f"### {heading}\n")[1]
    module = ModuleType(name)
    monkeypatch.setitem(sys.modules, name, module)
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], vars(module))
    return module


def session(page):
    """Each command in a page's console blocks, with what it is said to print."""
    for block in re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL):
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, printed = step.partition("\n")
            yield command, printed
