"""Builds the manifests of the history server."""

from pathlib import PurePosixPath
from typing import NamedTuple

from yarl import URL

from dispatcher.api import names
from dispatcher.api.config import Configuration, address
from dispatcher.api.core import Secret
from dispatcher.api.documents import Json
from dispatcher.api.pods import Pod
from dispatcher.install import deployment, rbac

DATABASE_KEY = "url"
VOLUME_KIND = "PersistentVolumeClaim"

_VOLUME_SIZE = "10Gi"


class History(NamedTuple):
    # The Secret with the URL of a PostgreSQL database. Without one, SQLite is used on a volume.
    database_secret: str = ""


def access(config: Configuration, external_url: str) -> list[Json]:
    """Return its account, its Secret, and the manager's right to read the hub's pods' logs."""
    account = rbac.service_account(names.HISTORY, config.namespace)
    manager = rbac.service_account(names.MANAGER, config.namespace)
    own_secret = rbac.allow("get list watch patch", [Secret], name=names.HISTORY)
    keeping_key = rbac.role(names.HISTORY, config.namespace, own_secret)
    reading_logs = rbac.role(f"{names.MANAGER}-history", "", rbac.allow("get", [Pod], part="log"))
    url = f"https://{names.HISTORY}.{config.namespace}.svc"
    if external_url:
        url = str(URL(external_url).with_port(_port(config))).rstrip("/")
    # The server fills it with its key.
    secret = account | {"kind": "Secret"}
    secret["metadata"] = account["metadata"] | {"annotations": {names.HISTORY_URL: url}}
    return [
        *(account, keeping_key, rbac.binding(keeping_key, account)),
        *(reading_logs, rbac.binding(reading_logs, manager), secret),
    ]


def in_cluster(history: History, config: Configuration, source: bytes, image: str) -> list[Json]:
    """Return its Service, its Deployment and any volume. It reads the manager's ConfigMap."""
    pod = deployment.pod(names.HISTORY, image, config_map=names.MANAGER)
    (container,) = pod["containers"]
    container["ports"] = [{"name": "history", "containerPort": _port(config)}]
    container["readinessProbe"] = {"tcpSocket": {"port": "history"}}
    extra = []
    if history.database_secret:
        url = {"secretKeyRef": {"name": history.database_secret, "key": DATABASE_KEY}}
        container["env"] = [{"name": names.DATABASE_VARIABLE, "valueFrom": url}]
    else:
        folder = str(PurePosixPath(config.hubq.history.database_file).parent)
        container["volumeMounts"].append({"name": "data", "mountPath": folder})
        # SQLite would put the files for a large sort into the small `/tmp`.
        container["env"] = [{"name": "SQLITE_TMPDIR", "value": folder}]
        pod["volumes"].append(
            {"name": "data", "persistentVolumeClaim": {"claimName": names.HISTORY}}
        )
        pod["securityContext"]["fsGroup"] = pod["securityContext"]["runAsUser"]
        claim = {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": _VOLUME_SIZE}},
        }
        extra = [deployment.manifest("v1", VOLUME_KIND, names.HISTORY, config, spec=claim)]
    service, running = deployment.served(
        names.HISTORY, names.HISTORY, "history", pod, config, source
    )
    # Two must never have one SQLite file open from different nodes.
    running["spec"]["strategy"] = {"type": "Recreate"}
    return [*extra, service, running]


def _port(config: Configuration) -> int:
    listening = address(config.hubq.history.bind_address)
    assert listening is not None
    return listening[1]
