"""Someone with only the role `edit` in the test's namespace."""

import yaml

from tests.fleet.command import Hubq


class Researcher:
    def __init__(self, world, name, path):
        self.username = f"system:serviceaccount:{world.name}:{name}"
        self.hubq, self.kubeconfig, self._hub = Hubq(path), path, world.hub

    @classmethod
    async def of(cls, world, directory, name="ann"):
        hub, path = world.hub, directory / name
        await hub.kubectl("create", "serviceaccount", name)
        account = f"--serviceaccount={world.name}:{name}"
        await hub.kubectl("create", "rolebinding", name, "--clusterrole=edit", account)
        token = (await hub.kubectl("create", "token", name)).strip()
        kubeconfig = yaml.safe_load(hub.plane.kubeconfig_with(token))
        kubeconfig["contexts"][0]["context"]["namespace"] = world.name
        path.write_text(yaml.safe_dump(kubeconfig))
        return cls(world, name, path)

    async def kubectl(self, *arguments, **options):
        return await self._hub.kubectl("--kubeconfig", self.kubeconfig, *arguments, **options)

    async def row(self, name):
        return next(each for each in (await self.hubq.json("jobs"))["jobs"] if each["name"] == name)
