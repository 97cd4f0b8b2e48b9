"""The objects that tell a hub about its workers."""

from typing import Annotated, Literal

from dispatcher.api import names
from dispatcher.api.conditions import ConditionsStatus
from dispatcher.api.documents import Json
from dispatcher.api.meta import Model, Object, Resource, rules, schema
from dispatcher.api.pods import Named
from dispatcher.api.workload import MAX_CLUSTERS

KUBECONFIG_KEY = "kubeconfig"


class MultiKueueConfigSpec(Model, frozen=True):
    """`clusters` are MultiKueueClusters, in order of preference."""

    clusters: Annotated[
        tuple[str, ...],
        schema(minItems=1, maxItems=MAX_CLUSTERS, **{"x-kubernetes-list-type": "set"}),
    ]
    quota_management: Literal["Manual", "Automated"] | None = None


class MultiKueueConfig(Object, frozen=True):
    """The workers that a MultiKueue admission check dispatches to."""

    resource = Resource(names.KUEUE_API, "MultiKueueConfig", "multikueueconfigs", namespaced=False)

    spec: MultiKueueConfigSpec


class KubeConfigSource(Model, frozen=True):
    """A Secret in the manager's namespace with the key `kubeconfig`, or the path of a file."""

    location: Annotated[str, schema(minLength=1, maxLength=256)]
    location_type: Literal["Secret", "Path"] = "Secret"


class ClusterSource(Model, frozen=True):
    kube_config: KubeConfigSource | None = None
    cluster_profile_ref: Named | None = None


class MultiKueueClusterSpec(Model, frozen=True):
    cluster_source: Annotated[
        ClusterSource,
        rules(
            needs_either_kubeConfig_or_clusterProfileRef="has(self.kubeConfig) != "
            "has(self.clusterProfileRef)"
        ),
    ]


class MultiKueueCluster(Object, frozen=True):
    """A worker, and how to reach it."""

    resource = Resource(
        names.KUEUE_API, "MultiKueueCluster", "multikueueclusters", namespaced=False
    )

    spec: MultiKueueClusterSpec
    status: ConditionsStatus = ConditionsStatus()

    @property
    def secret_name(self) -> str:
        """The Secret that has its kubeconfig, if that is in a Secret."""
        source = self.spec.cluster_source.kube_config
        return source.location if source and source.location_type == "Secret" else ""


class _Variable(Model, frozen=True):
    name: str
    value: str


class Exec(Model, frozen=True):
    """A command that prints credentials, as a kubeconfig names one."""

    command: str
    api_version: str = "client.authentication.k8s.io/v1"
    args: tuple[str, ...] | None = None
    env: tuple[_Variable, ...] | None = None
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class ListedProvider(Model, frozen=True):
    name: str
    # It has the form of a kubeconfig's `cluster`.
    cluster: Json = {}


class ClusterProfileStatus(Model, frozen=True):
    access_providers: tuple[ListedProvider, ...] = ()
    credential_providers: tuple[ListedProvider, ...] = ()


class ClusterProfile(Object, frozen=True):
    """A cluster as an inventory publishes it."""

    resource = Resource("multicluster.x-k8s.io/v1alpha1", "ClusterProfile", "clusterprofiles")

    status: ClusterProfileStatus = ClusterProfileStatus()
