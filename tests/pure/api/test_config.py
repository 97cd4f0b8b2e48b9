import json
from datetime import timedelta

import pytest
import yaml

from dispatcher.api.config import MAX_FILE_BYTES, ConfigError, Configuration, address, parse

CLEAN = """\
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
namespace: batch
health:
  healthProbeBindAddress: :8081
multiKueue:
  workerLostTimeout: 1h30m
"""


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"# ours\n---\n{CLEAN}---\n# nothing\n".encode(),
        f"kind: Namespace\n---\n{CLEAN}".encode(),
        f"{CLEAN}metrics:\n# bindAddress: :1\n".encode(),
        json.dumps(yaml.safe_load(CLEAN)).encode(),
        json.dumps(yaml.safe_load(CLEAN), indent="\t").encode(),
    ],
    ids=["crlf", "bom", "utf-16", "comments", "documents", "empty-section", "json", "json-tabs"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved):
    config, inert = parse(saved)
    assert (config, inert) == parse(CLEAN.encode())
    assert config.multi_kueue.worker_lost_timeout == timedelta(minutes=90)


def test_an_empty_file_means_the_defaults():
    assert parse(b"") == (Configuration(), [])


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("namspace: x", "namspace: unknown key"),
        ("webhook: {prot: 1}", "webhook.prot: unknown key"),
        ("clientConnection: {qsp: 1}", "clientConnection.qsp: unknown key"),
        ("webhook: {port: 70000}", "webhook.port: "),
        ("webhook: {port: '9443'}", "webhook.port: "),
        ("namespace: Not_A_Name", "namespace: "),
        ("apiVersion: config.kueue.x-k8s.io/v1", "apiVersion: "),
        ("metrics: {bindAddress: localhost}", "metrics.bindAddress: 'localhost' is not"),
        ("multiKueue: {gcInterval: 5}", "multiKueue.gcInterval: '5' is not a duration"),
        ("multiKueue: {origin: 'a,b=c'}", "multiKueue.origin: "),
        ("multiKueue: {dispatcherName: kueue.x-k8s.io/incremental}", "multiKueue.dispatcherName: "),
        (
            "multiKueue: {incrementalDispatcherConfig: {stepSize: 0}}",
            "multiKueue.incrementalDispatcherConfig.stepSize",
        ),
        ("integrations: {frameworks: [batch/jobs]}", "integrations.frameworks[0]: "),
        ("leaderElection: {leaseDuration: 1s}", "leaderElection: needs leaseDuration >"),
        (
            "managedJobsNamespaceSelector: {matchLabel: {}}",
            "managedJobsNamespaceSelector.matchLabel: ",
        ),
        (
            "managedJobsNamespaceSelector: {matchExpressions: [{key: a, operator: In}]}",
            "managedJobsNamespaceSelector.matchExpressions[0]: ",
        ),
        ("namespace: a\nnamespace: b", "line 2 repeats a key"),
        ("a: [", "it is not valid YAML"),
        pytest.param("[" * 5000, "line 1 is nested more than 100 deep", id="deep"),
        pytest.param("- " * 5000, "line 1 is nested more than 100 deep", id="deep blocks"),
        (f"{CLEAN}---\n{CLEAN}", "2 of its documents"),
        ("#" * (MAX_FILE_BYTES + 1), "it is larger than 256 KiB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_by_its_path(source, complaint):
    with pytest.raises(ConfigError) as error:
        parse(source.encode())
    assert str(error.value).startswith(complaint)


def test_keys_without_effect_are_listed():
    source = b"pprofBindAddress: ':1'\nwebhook: {certDir: /x, port: 1}"
    assert parse(source)[1] == ["pprofBindAddress"]


def test_by_default_the_system_namespaces_are_not_managed():
    selector = parse(CLEAN.encode())[0].managed_namespaces
    names = ["kube-system", "batch", "kueue-system", "ml"]
    managed = [name for name in names if selector.matches({"kubernetes.io/metadata.name": name})]
    assert managed == ["kueue-system", "ml"]


def test_addresses():
    texts = [":8081", "127.0.0.1:1", "[::1]:2", "0"]
    assert list(map(address, texts)) == [("", 8081), ("127.0.0.1", 1), ("::1", 2), None]


def test_a_v1beta1_file_is_told_all_that_it_must_change():
    old = CLEAN.replace("v1beta2", "v1beta1") + (
        "fairSharing: {enable: false}\nwaitForPodsReady: {enable: true}\n"
        "queueVisibility: {updateIntervalSeconds: 5}\nintegrations: {podOptions: {}}\n"
    )
    with pytest.raises(ConfigError) as error:
        parse(old.encode())
    assert [step.partition(":")[0] for step in str(error.value).split("; ")] == [
        *("apiVersion", "fairSharing.enable", "waitForPodsReady.enable", "queueVisibility"),
        *("integrations.podOptions", "waitForPodsReady.blockAdmission"),
    ]


@pytest.mark.parametrize(
    ("settings", "covered"),
    [
        ("{}", [1, 1]),
        ("{enable: false}", [0, 0]),
        ("{localQueueSelector: {matchLabels: {a: b}}}", [0, 1]),
    ],
)
def test_the_local_queues_that_have_metrics_can_be_chosen(settings, covered):
    config, _ = parse(f"metrics: {{localQueueMetrics: {settings}}}".encode())
    assert list(map(config.metrics.local_queue_metrics.covers, ({}, {"a": "b"}))) == covered
