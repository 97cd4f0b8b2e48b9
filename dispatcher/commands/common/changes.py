"""Makes a command's writes to one cluster, or in a dry run prints each as YAML."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import yaml

from dispatcher.api.documents import Json, merge_patch
from dispatcher.api.meta import Key, Object, plain
from dispatcher.commands.common import output
from dispatcher.commands.common.errors import one_line
from dispatcher.kube import manifests
from dispatcher.kube.client import Client
from dispatcher.kube.errors import Conflict

T = TypeVar("T", bound=Object)

_FIELD_MANAGER = "hubq-command"


class Changes:
    def __init__(self, client: Client, where: str, dry_run: bool) -> None:
        self.client = client
        self.dry_run = dry_run
        self._where = where

    def say(self, line: str) -> None:
        if self.dry_run and not output.FOR_PROGRAMS.get():
            return print(f"# {one_line(line)}")  # YAML would not stand its being wrapped.
        output.say(line)

    async def apply(self, manifest: Json) -> None:
        if self._goes_ahead("apply", manifests.describe(manifest), manifest):
            await manifests.apply(self.client, manifest, _FIELD_MANAGER)
            self.say(f"{self._where}: {manifests.describe(manifest)} applied")

    async def ensure(self, manifest: Json) -> bool:
        """Create an object unless it exists, and return whether it was created."""
        if await manifests.find(self.client, manifest):
            return False
        if self._goes_ahead("create", manifests.describe(manifest), manifest):
            try:
                await self.client.create(manifests.kind_of(manifest).of(manifest))
            except Conflict:
                return False
            self.say(f"{self._where}: {manifests.describe(manifest)} created")
        return True

    async def edit(
        self, kind: type[T], key: Key, change: Callable[[T], T], news: str = ""
    ) -> T | None:
        """Change an object, and retry on a conflict. It prints `news`, unless that is empty."""
        while found := await self.client.get(kind, key):
            changed = change(found)
            patch = merge_patch(found.document(), changed.document())
            metadata = {"name": key.name} | ({"namespace": key.namespace} if key.namespace else {})
            head = {"apiVersion": kind.resource.api_version, "kind": kind.resource.kind}
            shown = head | {"metadata": metadata | patch.pop("metadata", {})} | patch
            if changed == found or not self._goes_ahead("patch", _title(found), shown):
                return changed
            with suppress(Conflict):
                written = await self.client.update(changed)
                if news:
                    self.say(f"{self._where}: {_title(found)} {news}")
                return written
        return None

    async def delete(self, target: Object, *, unchanged: bool = False) -> None:
        if self._goes_ahead("delete", _title(target)):
            await self.client.delete(target, unchanged=unchanged)
            self.say(f"{self._where}: {_title(target)} deleted")

    def _goes_ahead(self, verb: str, title: str, document: Json | None = None) -> bool:
        if self.dry_run and output.FOR_PROGRAMS.get():
            output.record(
                {"cluster": self._where, "verb": verb, "title": title, "object": document}
            )
        elif self.dry_run:
            print("---")
            self.say(f"{self._where}: would {verb} {title}")
            if document:
                print(yaml.safe_dump(plain(document), sort_keys=False), end="")
        return not self.dry_run


def _title(found: Object) -> str:
    return f"{found.resource.kind} {found.key}"
