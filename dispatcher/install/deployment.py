"""Builds the manifests that run a program inside its cluster."""

import base64
import hashlib

from dispatcher.api import names
from dispatcher.api.config import Configuration, address
from dispatcher.api.documents import Json, put

_CONFIG_DIRECTORY = "/etc/hubq"
_CONFIG_FILE = "config.yaml"


def service_name(program: names.Program) -> str:
    return f"{program}-webhook"


def in_cluster(
    program: names.Program,
    config: Configuration,
    config_source: bytes,
    image: str,
    otlp_endpoint: str = "",
) -> list[Json]:
    """Return the ConfigMap, the Service and the Deployment."""
    selector = {"app.kubernetes.io/name": "hubq", "app.kubernetes.io/component": program}
    # This changes the pod template, so that a new configuration rolls the pods.
    checksum = {"hubq.dev/config-checksum": hashlib.sha256(config_source).hexdigest()}

    def manifest(api_version: str, kind: str, name: str, **body: Json) -> Json:
        metadata = {"name": name, "namespace": config.namespace}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}

    template = {
        "metadata": {"labels": selector, "annotations": checksum},
        "spec": _pod(program, config, image),
    }
    if otlp_endpoint:
        tracing = {"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": otlp_endpoint}
        put(template, "spec.containers.0.env", [tracing])
    ports = [{"name": "webhook", "port": 443, "targetPort": "webhook"}]
    return [
        manifest("v1", "ConfigMap", program, **_config_data(config_source)),
        manifest(
            "v1", "Service", service_name(program), spec={"selector": selector, "ports": ports}
        ),
        manifest(
            "apps/v1",
            "Deployment",
            program,
            spec={"selector": {"matchLabels": selector}, "template": template},
        ),
    ]


def _config_data(source: bytes) -> dict[str, Json]:
    try:
        return {"data": {_CONFIG_FILE: source.decode("utf-8-sig")}}
    except UnicodeDecodeError:  # YAML may also be UTF-16.
        return {"binaryData": {_CONFIG_FILE: base64.b64encode(source).decode()}}


def _pod(program: names.Program, config: Configuration, image: str) -> Json:
    return {
        "serviceAccountName": program,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [_container(program, config, image)],
        "volumes": [
            {"name": "config", "configMap": {"name": program}},
            # Keys pass through a file on their way into TLS. This keeps them off the node's disk.
            {"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}},
        ],
    }


def _container(program: names.Program, config: Configuration, image: str) -> Json:
    health = config.health
    addresses = {
        "webhook": (config.webhook.host, config.webhook.port),
        "health": address(health.health_probe_bind_address),
        "metrics": address(config.metrics.bind_address),
    }
    probes = {
        probe: {"httpGet": {"path": f"/{path.lstrip('/')}", "port": "health"}, "timeoutSeconds": 5}
        for probe, path in (
            ("livenessProbe", health.liveness_endpoint_name),
            ("readinessProbe", health.readiness_endpoint_name),
        )
        if addresses["health"]
    }
    return {
        "name": program,
        "image": image,
        "command": [program],
        "args": ["--config", f"{_CONFIG_DIRECTORY}/{_CONFIG_FILE}"],
        "ports": [{"name": name, "containerPort": at[1]} for name, at in addresses.items() if at],
        **probes,
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [
            {"name": "config", "mountPath": _CONFIG_DIRECTORY, "readOnly": True},
            {"name": "tmp", "mountPath": "/tmp"},
        ],
    }
