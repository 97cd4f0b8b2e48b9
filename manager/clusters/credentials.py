"""Reads a worker's credentials from the Secret that its MultiKueueCluster names."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from dispatcher.api.conditions import Why
from dispatcher.api.core import Secret
from dispatcher.api.multikueue import KUBECONFIG_KEY, MultiKueueCluster
from dispatcher.control.context import Context
from dispatcher.control.metrics import MeteredTransport
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import read_untrusted
from dispatcher.kube.errors import Refused
from dispatcher.kube.kubeconfig import BadKubeconfig
from dispatcher.kube.transport import Credentials, Transport

Connector = Callable[[Credentials], AbstractAsyncContextManager[Transport]]


def secret_names(cluster: MultiKueueCluster) -> list[str]:
    source = cluster.spec.cluster_source.kube_config
    return [source.location] if source else []


def kubeconfig_of(cluster: MultiKueueCluster, context: Context) -> bytes | Why:
    source = cluster.spec.cluster_source.kube_config
    if source is None and cluster.unreadable:
        return Why("Unreadable", f"hubq cannot read its MultiKueueCluster: {cluster.unreadable}")
    if source is None:
        unsupported = "clusterProfileRef is not supported: use kubeConfig"
        return Why("MultiKueueClusterProfileFeatureDisabled", unsupported)
    if source.location_type != "Secret":
        return Why("BadKubeConfig", "locationType: Path is not supported: use a Secret")
    secret = context.cluster.cache(Secret).named(source.location)
    what = f"Secret {context.config.namespace}/{source.location}"
    if secret is None:
        return Why("BadKubeConfig", f"{what} does not exist")
    if KUBECONFIG_KEY not in secret.data:
        return Why("BadKubeConfig", f"{what} has no key {KUBECONFIG_KEY}")
    return secret.data[KUBECONFIG_KEY]


def credentials_in(kubeconfig: bytes | Why, context: Context) -> Credentials | Why:
    if isinstance(kubeconfig, Why):
        return kubeconfig
    try:
        return read_untrusted(kubeconfig, context.config.hubq.exec_plugins)
    except BadKubeconfig as error:
        return Why("InsecureKubeConfig", f"its kubeconfig is unusable: {error}")


class ShortConnections:
    """Short connections to workers, which a replica that does not lead can make too."""

    def __init__(self, context: Context, connect: Connector) -> None:
        self._context = context
        self._connect = connect
        # Credentials are kept by worker, so that one token of an exec plugin serves many calls.
        self._credentials: dict[str, tuple[bytes | Why, Credentials | Why]] = {}

    @asynccontextmanager
    async def to(self, cluster: MultiKueueCluster) -> AsyncIterator[Client]:
        context = self._context
        kubeconfig, known = kubeconfig_of(cluster, context), self._credentials.get(cluster.name)
        if known is None or known[0] != kubeconfig:
            known = self._credentials[cluster.name] = (
                kubeconfig,
                credentials_in(kubeconfig, context),
            )
        if isinstance(credentials := known[1], Why):
            raise Refused(credentials.message)
        async with self._connect(credentials) as transport:
            yield Client(MeteredTransport(transport, context.metrics, cluster.name))
