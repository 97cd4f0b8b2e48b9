"""The command lines of etcd, Kubernetes' control plane and Jaeger. All listen on loopback."""

from pathlib import Path

from dispatcher.sandbox import binaries
from dispatcher.sandbox.processes import LOOPBACK, free_port

Command = list[str | Path]

FRONT_PROXY = "front-proxy"

_CONTROLLERS = (
    "job,cronjob,deployment,replicaset,garbagecollector,namespace,ttl-after-finished,"
    "clusterrole-aggregation,resourcequota,statefulset"
)


def etcd(data: Path, port: int) -> Command:
    peers = f"http://{LOOPBACK}:{free_port()}"
    return [
        binaries.directory() / "etcd",
        f"--data-dir={data}",
        f"--listen-client-urls=http://{LOOPBACK}:{port}",
        f"--advertise-client-urls=http://{LOOPBACK}:{port}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
        "--unsafe-no-fsync",
        "--experimental-watch-progress-notify-interval=5s",
    ]


def api_server(home: Path, name: str, port: int, etcd_port: int) -> Command:
    """Return the API server's command. `home` holds `tls.crt`, `tls.key` and `tokens.csv`."""
    return [
        binaries.directory() / "kube-apiserver",
        f"--etcd-servers=http://{LOOPBACK}:{etcd_port}",
        f"--etcd-prefix=/{name}",
        f"--bind-address={LOOPBACK}",
        f"--advertise-address={LOOPBACK}",
        f"--secure-port={port}",
        f"--tls-cert-file={home / 'tls.crt'}",
        f"--tls-private-key-file={home / 'tls.key'}",
        f"--client-ca-file={home / 'tls.crt'}",
        f"--token-auth-file={home / 'tokens.csv'}",
        f"--service-account-key-file={home / 'tls.key'}",
        f"--service-account-signing-key-file={home / 'tls.key'}",
        f"--service-account-issuer=https://{name}.sandbox.invalid",
        "--kubelet-preferred-address-types=InternalIP",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--authorization-mode=RBAC",
        "--endpoint-reconciler-type=none",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        # No controller makes each namespace's default account.
        "--disable-admission-plugins=ServiceAccount",
        "--enable-priority-and-fairness=false",
        # This etcd is too old for it, and the server would not say so until a watch failed.
        "--feature-gates=WatchList=false",
    ]


def aggregation(home: Path) -> Command:
    """Return the flags for API aggregation. `home` holds `proxy.crt` and `proxy.key`."""
    return [
        f"--proxy-client-cert-file={home / 'proxy.crt'}",
        f"--proxy-client-key-file={home / 'proxy.key'}",
        f"--requestheader-client-ca-file={home / 'proxy.crt'}",
        f"--requestheader-allowed-names={FRONT_PROXY}",
        "--requestheader-username-headers=X-Remote-User",
        "--requestheader-group-headers=X-Remote-Group",
        "--requestheader-extra-headers-prefix=X-Remote-Extra-",
    ]


def controller_manager(kubeconfig: Path) -> Command:
    return [
        binaries.directory() / "kube-controller-manager",
        f"--kubeconfig={kubeconfig}",
        f"--controllers={_CONTROLLERS}",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=500",
        "--kube-api-burst=1000",
    ]


def scheduler(kubeconfig: Path) -> Command:
    return [
        binaries.directory() / "kube-scheduler",
        f"--kubeconfig={kubeconfig}",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=500",
        "--kube-api-burst=1000",
    ]


def jaeger(ui_port: int, zipkin_port: int) -> Command:
    collector = free_port()
    ports = {
        "query.http-server.host-port": ui_port,
        "collector.zipkin.host-port": zipkin_port,
        "collector.grpc-server.host-port": collector,
        "reporter.grpc.host-port": collector,
    }
    # These ports are unused, but each would otherwise listen on every interface.
    for server in ("admin.http", "collector.http-server", "http-server", "query.grpc-server"):
        ports[f"{server}.host-port"] = free_port()
    for protocol in ("jaeger-binary", "jaeger-compact", "zipkin-compact"):
        ports[f"processor.{protocol}.server-host-port"] = free_port()
    flags = (f"--{flag}={LOOPBACK}:{port}" for flag, port in ports.items())
    return [binaries.directory() / "jaeger-all-in-one", "--memory.max-traces=20000", *flags]
