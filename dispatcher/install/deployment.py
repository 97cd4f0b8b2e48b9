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
    spec = pod(program, image, config_map=program)
    spec["containers"][0] |= _ports_and_probes(config)
    if otlp_endpoint:
        tracing = {"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": otlp_endpoint}
        put(spec, "containers.0.env", [tracing])
    return [
        manifest("v1", "ConfigMap", program, config, **_config_data(config_source)),
        *served(program, service_name(program), "webhook", spec, config, config_source),
    ]


def served(
    program: str, service: str, port: str, spec: Json, config: Configuration, config_source: bytes
) -> tuple[Json, Json]:
    """Return the Service and the Deployment for a pod."""
    selector = {"app.kubernetes.io/name": "hubq", "app.kubernetes.io/component": program}
    # This changes the pod template, so that a new configuration rolls the pods.
    checksum = {"hubq.dev/config-checksum": hashlib.sha256(config_source).hexdigest()}
    template = {"metadata": {"labels": selector, "annotations": checksum}, "spec": spec}
    ports = [{"name": port, "port": 443, "targetPort": port}]
    running = {"selector": {"matchLabels": selector}, "template": template}
    return (
        manifest("v1", "Service", service, config, spec={"selector": selector, "ports": ports}),
        manifest("apps/v1", "Deployment", program, config, spec=running),
    )


def manifest(api_version: str, kind: str, name: str, config: Configuration, **body: Json) -> Json:
    metadata = {"name": name, "namespace": config.namespace}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def _config_data(source: bytes) -> dict[str, Json]:
    try:
        return {"data": {_CONFIG_FILE: source.decode("utf-8-sig")}}
    except UnicodeDecodeError:  # YAML may also be UTF-16.
        return {"binaryData": {_CONFIG_FILE: base64.b64encode(source).decode()}}


def pod(program: str, image: str, config_map: str) -> Json:
    return {
        "serviceAccountName": program,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [_container(program, image)],
        "volumes": [
            {"name": "config", "configMap": {"name": config_map}},
            # Keys pass through a file on their way into TLS. This keeps them off the node's disk.
            {"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}},
        ],
    }


def _ports_and_probes(config: Configuration) -> Json:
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
    ports = [{"name": name, "containerPort": at[1]} for name, at in addresses.items() if at]
    return {"ports": ports, **probes}


def _container(program: str, image: str) -> Json:
    return {
        "name": program,
        "image": image,
        "command": [program],
        "args": ["--config", f"{_CONFIG_DIRECTORY}/{_CONFIG_FILE}"],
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
