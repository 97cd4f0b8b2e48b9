"""Reads a worker's credentials from the Secret, file or profile that its MultiKueueCluster names.

All three become a kubeconfig, which is read as untrusted input.
"""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from dispatcher.api.conditions import Why
from dispatcher.api.config import AllowedPlugin
from dispatcher.api.core import Secret
from dispatcher.api.meta import encode
from dispatcher.api.multikueue import KUBECONFIG_KEY, ClusterProfile, MultiKueueCluster
from dispatcher.control.context import Context
from dispatcher.control.metrics import MeteredTransport
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import read_untrusted
from dispatcher.kube.errors import Refused
from dispatcher.kube.kubeconfig import MAX_BYTES, BadKubeconfig, with_one_context
from dispatcher.kube.transport import Credentials, Transport

Connector = Callable[[Credentials], AbstractAsyncContextManager[Transport]]


class Kubeconfig(NamedTuple):
    source: bytes
    # The commands that it may run.
    plugins: tuple[AllowedPlugin, ...]
    # The reason of the condition if it is unusable.
    fault: str = "InsecureKubeConfig"


def secret_names(cluster: MultiKueueCluster) -> list[str]:
    return [cluster.secret_name] if cluster.secret_name else []


def profile_names(cluster: MultiKueueCluster) -> list[str]:
    profile = cluster.spec.cluster_source.cluster_profile_ref
    return [profile.name] if profile else []


def kubeconfig_of(cluster: MultiKueueCluster, context: Context) -> Kubeconfig | Why:
    source, settings = cluster.spec.cluster_source.kube_config, context.config.hubq
    for name in profile_names(cluster):
        return _from_profile(name, context)
    if source is None:
        return Why("Unreadable", f"hubq cannot read its MultiKueueCluster: {cluster.unreadable}")
    if cluster.secret_name:
        found = _from_secret(cluster.secret_name, context)
    else:
        found = _from_file(source.location, Path(settings.kubeconfig_directory))
    return found if isinstance(found, Why) else Kubeconfig(found, settings.exec_plugins)


def _from_secret(name: str, context: Context) -> bytes | Why:
    secret = context.cluster.cache(Secret).named(name)
    what = f"Secret {context.config.namespace}/{name}"
    if secret is None:
        return Why("BadKubeConfig", f"{what} does not exist")
    if KUBECONFIG_KEY not in secret.data:
        return Why("BadKubeConfig", f"{what} has no key {KUBECONFIG_KEY}")
    return secret.data[KUBECONFIG_KEY]


def _from_file(location: str, directory: Path) -> bytes | Why:
    """Links are followed first, so that none leads out of the directory."""
    try:
        path = Path(os.path.realpath(directory / location))
        if not path.is_relative_to(os.path.realpath(directory)):
            return Why("BadKubeConfig", f"{location} is not under {directory}")
        if not path.is_file():
            return Why("BadKubeConfig", f"the manager has no file {location}")
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        return Why("BadKubeConfig", f"the manager cannot read {location}: {cause}")


def _from_profile(name: str, context: Context) -> Kubeconfig | Why:
    if not (providers := context.config.multi_kueue.cluster_profile.providers):
        unset = "clusterProfileRef needs multiKueue.clusterProfile.accessProviders"
        return Why("MultiKueueClusterProfileFeatureDisabled", unset)
    profile = context.cluster.cache(ClusterProfile).named(name)
    what = f"ClusterProfile {context.config.namespace}/{name}"
    if profile is None:
        return Why("BadClusterProfile", f"{what} does not exist")
    if profile.unreadable:
        return Why("BadClusterProfile", f"hubq cannot read {what}: {profile.unreadable}")
    status = profile.status
    listed = {each.name: each for each in status.credential_providers + status.access_providers}
    for provider in (each for each in providers if each.name in listed):
        run = provider.exec_config
        document = with_one_context(name, listed[provider.name].cluster, {"exec": run})
        # The operator has written the whole command, so it gets the manager's whole environment.
        variables = tuple(each.name for each in run.env or ())
        allowed = AllowedPlugin(run.command, variables, tuple(os.environ), "(?s).*")
        return Kubeconfig(encode(document), (allowed,), "BadRestConfig")
    known = ", ".join(each.name for each in providers)
    return Why("BadClusterProfile", f"{what} lists none of the access providers {known}")


def credentials_in(kubeconfig: Kubeconfig | Why) -> Credentials | Why:
    if isinstance(kubeconfig, Why):
        return kubeconfig
    try:
        return read_untrusted(kubeconfig.source, kubeconfig.plugins)
    except BadKubeconfig as error:
        return Why(kubeconfig.fault, f"its kubeconfig is unusable: {error}")


class ShortConnections:
    """Short connections to workers, which a replica that does not lead can make too."""

    def __init__(self, context: Context, connect: Connector) -> None:
        self._context = context
        self._connect = connect
        # Credentials are kept by worker, so that one token of an exec plugin serves many calls.
        self._credentials: dict[str, tuple[Kubeconfig | Why, Credentials | Why]] = {}

    @asynccontextmanager
    async def to(self, cluster: MultiKueueCluster) -> AsyncIterator[Client]:
        context = self._context
        kubeconfig, known = kubeconfig_of(cluster, context), self._credentials.get(cluster.name)
        if known is None or known[0] != kubeconfig:
            known = self._credentials[cluster.name] = kubeconfig, credentials_in(kubeconfig)
        if isinstance(credentials := known[1], Why):
            raise Refused(credentials.message)
        async with self._connect(credentials) as transport:
            yield Client(MeteredTransport(transport, context.metrics, cluster.name))
