"""The metrics, as a real Prometheus sees them, with the alerts and the dashboard of `deploy/`."""

import base64
import json
import re
import time
from functools import partial

import aiohttp
import anyio
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from dispatcher.api import names
from dispatcher.install import account, queues
from dispatcher.sandbox.plane import answers
from dispatcher.sandbox.processes import LOOPBACK, Children, free_port
from tests import tools
from tests.fleet.basics import eventually
from tests.fleet.history.switch import turn_on
from tests.tools import DEPLOY

ALERTS = [
    rule
    for group in yaml.safe_load((DEPLOY / "alerts.yaml").read_text())["groups"]
    for rule in group["rules"]
]
PANELS = [
    target["expr"].replace("$job", "hub").replace("$__rate_interval", "1m")
    for panel in json.loads((DEPLOY / "dashboard.json").read_text())["panels"]
    for target in panel["targets"]
]
METRIC = r"\b(?:hubq|kueue|multikueue)_\w+"
# Kueue's, each with its labels besides `replica_role`.
PER_QUEUE, PER_CLASS = "cluster_queue", "cluster_queue priority_class"
PER_RESOURCE = "cohort cluster_queue flavor resource"
LOCAL_CLASS = "name namespace priority_class"
KUEUES = {
    "kueue_pending_workloads": "cluster_queue status",
    "kueue_reserving_active_workloads": PER_QUEUE,
    "kueue_admitted_active_workloads": PER_QUEUE,
    "kueue_quota_reserved_workloads_total": PER_CLASS,
    "kueue_admitted_workloads_total": PER_CLASS,
    "kueue_finished_workloads_total": PER_CLASS,
    "kueue_quota_reserved_wait_time_seconds_count": PER_CLASS,
    "kueue_admission_wait_time_seconds_count": PER_CLASS,
    "kueue_admission_checks_wait_time_seconds_count": PER_CLASS,
    "kueue_evicted_workloads_total": f"{PER_CLASS} reason underlying_cause",
    "kueue_preempted_workloads_total": "preempting_cluster_queue reason",
    "kueue_admission_attempts_total": "result",
    "kueue_admission_attempt_duration_seconds_count": "result",
    "kueue_cluster_queue_status": "cluster_queue status",
    "kueue_cluster_queue_nominal_quota": PER_RESOURCE,
    "kueue_cluster_queue_borrowing_limit": PER_RESOURCE,
    "kueue_cluster_queue_resource_reservation": PER_RESOURCE,
    "kueue_cluster_queue_resource_usage": PER_RESOURCE,
    "kueue_cluster_queue_info": "cluster_queue parent_cohort root_cohort",
    "kueue_cohort_info": "cohort parent_cohort root_cohort",
    "kueue_cohort_subtree_quota": "cohort flavor resource",
    "kueue_cohort_subtree_resource_reservations": "cohort flavor resource",
    "kueue_cohort_subtree_admitted_active_workloads": "cohort",
    "kueue_cohort_subtree_admitted_workloads_total": "cohort priority_class",
    "kueue_local_queue_status": "name namespace active",
    "kueue_local_queue_pending_workloads": "name namespace status",
    "kueue_local_queue_reserving_active_workloads": "name namespace",
    "kueue_local_queue_admitted_active_workloads": "name namespace",
    "kueue_local_queue_resource_reservation": "name namespace flavor resource",
    "kueue_local_queue_resource_usage": "name namespace flavor resource",
    "kueue_local_queue_quota_reserved_workloads_total": LOCAL_CLASS,
    "kueue_local_queue_admitted_workloads_total": LOCAL_CLASS,
    "kueue_local_queue_finished_workloads_total": LOCAL_CLASS,
    "kueue_local_queue_evicted_workloads_total": f"{LOCAL_CLASS} reason underlying_cause",
    "kueue_local_queue_quota_reserved_wait_time_seconds_count": LOCAL_CLASS,
    "kueue_local_queue_admission_wait_time_seconds_count": LOCAL_CLASS,
    "kueue_local_queue_admission_checks_wait_time_seconds_count": LOCAL_CLASS,
    "multikueue_workloads_dispatched_total": "cluster_queue cluster",
    "multikueue_workloads_admitted_total": "cluster_queue cluster",
}


async def scrape(side):
    async with aiohttp.request(
        "GET", f"http://{LOOPBACK}:{side.plane.metrics_port}/metrics"
    ) as reply:
        families = text_string_to_metric_families(await reply.text())
    return [sample for family in families for sample in family.samples]


async def a_day_in_the_life(world):
    """One job finishes, one is preempted and waits, and one runs."""
    await world.dispatch(hub=1, east=1)
    await world.hub.resize(1, [world.name], cohortName=world.named("team"))
    await (await world.hub.submit("done", runs=0)).ended()
    low = await world.hub.submit("low", priority="low")
    await low.running()
    await (await world.hub.submit("high", priority="high")).running()
    await low.says("Waiting")
    await world.quiet()


@pytest.mark.slow
async def test_kueues_metrics_have_its_names_and_labels_and_count_what_happened(world):
    hub, queue = world.hub, world.name
    address = f"{LOOPBACK}:{hub.plane.metrics_port}"
    await hub.restart({"metrics": {"bindAddress": address, "enableClusterQueueResources": True}})
    borrower = queues.cluster_queue(world.named("borrower"), {"cpu": 1}, cohortName=queue)
    borrower["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["borrowingLimit"] = "1500m"
    await hub.apply(borrower)
    team, company = world.named("team"), world.named("company")
    await world.temporarily(hub, queues.kueue("Cohort", team, spec={"parentName": company}))
    await a_day_in_the_life(world)
    samples = await scrape(hub)

    def total(name, /, **labels):
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    served = {sample.name: set(sample.labels) for sample in samples if sample.name in KUEUES}
    assert served == {name: {*labels.split(), "replica_role"} for name, labels in KUEUES.items()}
    assert total("hubq_leader", replica_role="leader") == 1
    assert total("kueue_admitted_workloads_total", cluster_queue=queue) == 3
    assert total("kueue_finished_workloads_total", cluster_queue=queue) == 1
    assert total("kueue_evicted_workloads_total", priority_class="low", reason="Preempted") == 1
    assert (
        total(
            "kueue_preempted_workloads_total",
            preempting_cluster_queue=queue,
            reason="InClusterQueue",
        )
        == 1
    )
    assert total("kueue_pending_workloads", cluster_queue=queue, status="inadmissible") == 1
    assert total("kueue_cluster_queue_resource_usage", cluster_queue=queue) == 1
    assert total("kueue_cluster_queue_borrowing_limit", cohort=queue) == 1.5
    assert total("kueue_cluster_queue_info", parent_cohort=team, root_cohort=company) == 1
    for name, expected in (
        ("quota", 1),
        ("resource_reservations", 1),
        ("admitted_workloads_total", 3),
    ):
        assert total(f"kueue_cohort_subtree_{name}", cohort=company) == expected
    for name, labels, expected in (
        ("status", {"active": "True"}, 1),
        ("pending_workloads", {"status": "inadmissible"}, 1),
        ("resource_usage", {"resource": "cpu"}, 1),
        ("admitted_workloads_total", {}, 3),
        ("evicted_workloads_total", {"reason": "Preempted"}, 1),
    ):
        assert total(f"kueue_local_queue_{name}", namespace=queue, **labels) == expected
    assert total("multikueue_workloads_admitted_total", cluster="east") == 3
    assert total("hubq_dispatch_latency_seconds_count", cluster="east") == 3
    assert total("hubq_cycles_total", cluster="east") == 2
    assert (
        total("hubq_worker_workloads", cluster="east")
        == total("hubq_worker_agent_up", cluster="east")
        == 1
    )
    assert total("hubq_api_requests_total", cluster="east", method="POST", code="201") == 6


def joined_long_ago(name, plane):
    """A worker that refuses its token, of which 14 days are left."""
    issued = int(time.time()) - 16 * 86400
    claims = {"sub": f"system:serviceaccount:a:{name}", "iat": issued, "exp": issued + 30 * 86400}
    token = f"a.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode()}.b"
    secret, cluster = queues.worker(name, plane.kubeconfig_with(token), "kueue-system")
    cluster["metadata"]["annotations"] = {names.ACCOUNT: name}
    return account.marked(secret), cluster


@pytest.mark.slow
async def test_every_metric_of_the_alerts_and_the_dashboard_is_served(world, tmp_path):
    scraping = {
        "job_name": "hub",
        "static_configs": [{"targets": [f"{LOOPBACK}:{world.hub.plane.metrics_port}"]}],
    }
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(DEPLOY / "alerts.yaml")],
        "scrape_configs": [scraping],
    }
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
    children, address = Children(tmp_path), f"{LOOPBACK}:{free_port()}"
    world.cleanups.callback(children.kill_all)
    flags = [f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/data"]
    program = await anyio.to_thread.run_sync(tools.path_of, "prometheus")
    prometheus = children.start("prometheus", [program, *flags, f"--web.listen-address={address}"])
    await prometheus.until(lambda: answers(f"http://{address}/-/ready"))
    await turn_on(world)
    await a_day_in_the_life(world)
    ghost = world.named("ghost")
    await world.temporarily(world.hub, *joined_long_ago(ghost, world.east.plane))

    async def query(expression):
        async with aiohttp.request(
            "GET", f"http://{address}/api/v1/query", params={"query": expression}
        ) as reply:
            return (await reply.json())["data"]["result"]

    for alert in ("HubqWorkerUnreachable", "HubqTokenNotRenewed"):
        await eventually(partial(query, f'ALERTS{{alertname="{alert}", cluster="{ghost}"}}'))
    expressions = [*PANELS, *(rule["expr"] for rule in ALERTS)]
    for metric in {name for each in expressions for name in re.findall(METRIC, each)}:
        assert await query(metric), metric
    for expression in expressions:
        series = [each for name in re.findall(METRIC, expression) for each in await query(name)]
        grouped = {
            label for by in re.findall(r"by \((.*?)\)", expression) for label in by.split(", ")
        }
        used = grouped | set(re.findall(r'(\w+)(?:=|!=|=~)"', expression))
        assert used - {"namespace"} <= {label for each in series for label in each["metric"]}, (
            expression
        )
    for expression in PANELS:
        await eventually(lambda expression=expression: query(expression))
    assert not await query('ALERTS{alertname=~"HubqNoLeader|HubqAgentDown"}')


async def test_a_log_line_about_a_workload_has_its_cluster_and_its_trace(world):
    await world.dispatch(east=1)
    train = await world.hub.submit("train")
    await train.running()

    for side in (world.hub, world.east):
        lines = [json.loads(line) for line in world.log(side).splitlines()]
        (admitted,) = (line for line in lines if line.get("reason") == "Admitted")
        assert admitted["workload"].startswith(f"{world.name}/job-train-")
        assert (admitted["cluster"], admitted["trace_id"]) == (
            "east",
            train.workload.uid.replace("-", ""),
        )
