"""The account that `hubq join` makes on a worker.

A ClusterRole, its anchor, owns all the other parts and lets the account delete it. So the hub can
undo a join with no more than that account.
"""

from dispatcher.api.core import ServiceAccountName
from dispatcher.api.documents import Json
from dispatcher.api.meta import Object
from dispatcher.install import rbac
from dispatcher.kube.manifests import labelled, untyped
from dispatcher.placement.managed.settings import suffix_for

FROM_JOIN = {"app.kubernetes.io/managed-by": "hubq-join"}

Anchor = untyped("rbac.authorization.k8s.io/v1", "ClusterRole", namespaced=False)


def name_for(hub_id: str, worker: str) -> str:
    return f"hubq-hub-{suffix_for(hub_id, worker)}"


def is_from_join(found: Object) -> bool:
    return FROM_JOIN.items() <= found.labels.items()


def marked(manifest: Json) -> Json:
    return labelled(manifest, FROM_JOIN)


def anchor(name: str, rules: list[Json]) -> Json:
    renewing = rbac.allow("create", [ServiceAccountName], part="token", name=name)
    return marked(
        rbac.role(name, "", rules + renewing + rbac.allow("get delete", [Anchor], name=name))
    )


def parts(name: str, namespace: str, shared_role: bool) -> list[Json]:
    """Return the account and its bindings. `hubq install worker` keeps a shared role up to date."""
    account = rbac.service_account(name, namespace)
    bindings = [rbac.binding(anchor(name, []), account)]
    if shared_role:
        shared = rbac.binding(rbac.role(rbac.HUB_ACCESS, "", []), account)
        bindings.append(shared | {"metadata": {"name": f"{name}-access"}})
    return [account, *bindings]


def owned(part: Json, name: str, anchor_uid: str) -> Json:
    api_version, kind, *_ = Anchor.resource
    owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": anchor_uid}
    return marked(part | {"metadata": part["metadata"] | {"ownerReferences": [owner]}})
