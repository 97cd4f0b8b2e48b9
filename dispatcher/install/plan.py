"""Everything that `hubq install` applies, in order."""

from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.declarations import OwnKinds
from dispatcher.api.documents import Json
from dispatcher.install import crds, deployment, history, log_relay, rbac, webhooks
from dispatcher.install.history import History
from dispatcher.kube.manifests import describe, labelled

MANAGED_BY = {"app.kubernetes.io/managed-by": "hubq"}
# This one has no volume, so that an install never deletes one.
_ANY_HISTORY = History("any")


class Plan(NamedTuple):
    """One installation. Exactly one of `image` and `external_url` is set."""

    program: names.Program
    config: Configuration
    config_source: bytes = b""
    image: str = ""
    external_url: str = ""
    otlp_endpoint: str = ""
    # Whether the API server can pass requests on to another.
    aggregates: bool = True
    history: History | None = None

    def manifests(self) -> list[Json]:
        program, config = self.program, self.config
        namespaces = [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            for name in dict.fromkeys((config.namespace, config.lease_namespace))
        ]
        # The Secret is made here and empty, so that the program needs no right to create Secrets.
        certificate = {"name": names.certificate_secret(program), "namespace": config.namespace}
        has_own_kinds = program == names.MANAGER and config.own_kinds != OwnKinds()
        own = [
            *map(crds.crd, crds.KINDS),
            *rbac.for_program(program, config),
            *([rbac.hub_access(config), rbac.secret_check()] if program == names.AGENT else []),
            *([rbac.for_viewers()] if program == names.MANAGER else []),
            *(rbac.for_own_kinds(config) if has_own_kinds else []),
            {"apiVersion": "v1", "kind": "Secret", "metadata": certificate},
            *(self.in_cluster() if self.image else []),
            webhooks.configuration(program, config, self._webhook_client()),
            *webhooks.policies(program, config),
            *self._log_relay(),
            *self._history(),
        ]
        return namespaces + [labelled(each, MANAGED_BY) for each in own]

    def outdated(self) -> list[Json]:
        """Return what an install with other options would have made, the last applied first."""
        relaying = self.config.but(hubq=self.config.hubq.but(log_relay=True))
        full = Plan(
            self.program, relaying, history=_ANY_HISTORY if self.program == names.MANAGER else None
        )
        others = (full._replace(image="any"), full._replace(external_url="https://any"))
        possible = {describe(each): each for plan in others for each in plan.manifests()}
        if self.program == names.MANAGER:
            possible |= {describe(each): each for each in rbac.for_own_kinds(self.config)}
        wanted = set(map(describe, self.manifests()))
        return [each for title, each in reversed(possible.items()) if title not in wanted]

    def in_cluster(self) -> list[Json]:
        return deployment.in_cluster(
            self.program, self.config, self.config_source, self.image, self.otlp_endpoint
        )

    def _log_relay(self) -> list[Json]:
        namespace = self.config.namespace
        if self.program != names.MANAGER or not self.config.hubq.log_relay:
            return []
        route = log_relay.api_services(namespace, deployment.service_name(self.program), 443)
        if self.external_url:
            route = log_relay.at_url(namespace, self.external_url)
        return rbac.for_log_relay(self.config) + (route if self.aggregates else [])

    def _history(self) -> list[Json]:
        if self.history is None:
            return []
        running = history.in_cluster(self.history, self.config, self.config_source, self.image)
        return history.access(self.config, self.external_url) + (running if self.image else [])

    def _webhook_client(self) -> Json:
        if self.external_url:
            return {"url": self.external_url.rstrip("/") + names.WEBHOOK_PATH}
        namespace, name = self.config.namespace, deployment.service_name(self.program)
        return {"service": {"namespace": namespace, "name": name, "path": names.WEBHOOK_PATH}}
