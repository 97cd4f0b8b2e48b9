"""Everything that `hubq install` applies, in order."""

from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.documents import Json
from dispatcher.install import crds, deployment, rbac, webhooks

MANAGED_BY = {"app.kubernetes.io/managed-by": "hubq"}


class Plan(NamedTuple):
    """Exactly one of `image` and `external_url` is set."""

    program: names.Program
    config: Configuration
    config_source: bytes = b""
    image: str = ""
    external_url: str = ""

    def manifests(self) -> list[Json]:
        program, config = self.program, self.config
        namespaces = [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            for name in dict.fromkeys((config.namespace, config.lease_namespace))
        ]
        # Made here and empty, so that the program needs no right to create Secrets.
        certificate = {"name": names.certificate_secret(program), "namespace": config.namespace}
        own = [
            *map(crds.crd, crds.KINDS),
            *rbac.for_program(program, config),
            *([rbac.hub_access(config), rbac.secret_check()] if program == names.AGENT else []),
            {"apiVersion": "v1", "kind": "Secret", "metadata": certificate},
            *(self.in_cluster() if self.image else []),
            webhooks.configuration(program, config, self._webhook_client()),
        ]
        return namespaces + [
            each | {"metadata": each["metadata"] | {"labels": MANAGED_BY}} for each in own
        ]

    def in_cluster(self) -> list[Json]:
        return deployment.in_cluster(self.program, self.config, self.config_source, self.image)

    def _webhook_client(self) -> Json:
        if self.external_url:
            return {"url": self.external_url.rstrip("/") + names.WEBHOOK_PATH}
        service = {
            "namespace": self.config.namespace,
            "name": deployment.service_name(self.program),
        }
        return {"service": service | {"path": names.WEBHOOK_PATH}}
