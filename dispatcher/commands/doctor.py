"""`hubq doctor`: finds what would strand a job. The manager examines the workers for it."""

from collections.abc import AsyncIterator, Iterator
from datetime import timedelta

import anyio

from dispatcher.api import conditions, names
from dispatcher.api.core import ApiService, Namespace, WebhookConfiguration
from dispatcher.api.documents import dig
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.api.queues import ACTIVE, AdmissionCheck, ClusterQueue, Cohort, LocalQueue
from dispatcher.api.reports import Examination, Finding
from dispatcher.commands.common import fleet, output, overviews, team_checks
from dispatcher.commands.common.options import Format, Output
from dispatcher.commands.common.session import Session
from dispatcher.control import crds
from dispatcher.history.messages import QUERIES, Page, PageQuery
from dispatcher.install import account
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.errors import Refused, Unavailable
from dispatcher.placement.capacity import auto_quota
from dispatcher.placement.eligibility import cordon_on
from dispatcher.webhook import probe

Problem = tuple[str, str]

_MAX_LAG = timedelta(seconds=30)
_CONCURRENCY = 16
# Reasons for not being active that only follow from another finding.
_FOLLOWS = ("NoUsableClusters", "AdmissionCheckInactive", "ClusterQueueIsInactive")
_REINSTALL = "run `hubq install hub` again"


async def doctor(hub: Session, output_format: Output = Format.TEXT) -> None:
    """It exits with 1 if it finds anything."""
    await hub.manager_namespace()
    clusters, gone = await hub.all(MultiKueueCluster), await fleet.manager_is_gone(hub)
    examinations = {} if gone else await _examine(hub, clusters)
    problems = [each async for each in _of_programs(hub)]
    if gone or None in examinations.values():
        problems.insert(0, ("no manager answers, so nothing is dispatched", fleet.SEE_MANAGER))
    kinds = await fleet.kinds_on(hub)
    problems += [each async for each in crds.outdated(hub.client, kinds)]
    problems += _of_fleets(clusters, await hub.all(MultiKueueConfig))
    problems += [each async for each in _of_queues(hub, clusters)]
    findings = [Finding("hub", *each) for each in problems]
    for _, examination in sorted(examinations.items()):
        findings += examination.findings if examination else ()
    if output_format is Format.JSON:
        print(output.as_json({"findings": findings}))
    else:
        for finding in findings:
            output.say(f"{finding.where}: {finding.problem}")
            output.say(f"Fix: {finding.fix}", indent=2)
        found = output.counted(len(findings), "problem") if findings else "no problem"
        output.say(f"Found {found} on the hub and {output.counted(len(examinations), 'worker')}.")
    if findings:
        raise SystemExit(1)


async def _examine(
    hub: Session, clusters: list[MultiKueueCluster]
) -> dict[str, Examination | None]:
    examinations: dict[str, Examination | None] = {}
    room = anyio.Semaphore(_CONCURRENCY)

    async def examine(name: str) -> None:
        async with room:
            if None not in examinations.values():
                examinations[name] = await fleet.examine(hub, name)

    async with anyio.create_task_group() as tasks:
        for cluster in clusters:
            tasks.start_soon(examine, cluster.name)
    return examinations


async def _of_programs(hub: Session) -> AsyncIterator[Problem]:
    hooks = await hub.client.get(WebhookConfiguration, Key("", names.MANAGER))
    if hooks is None or not hooks.webhooks:
        yield "it has no webhook, so jobs start on the hub without quota", _REINSTALL
    else:
        selector, namespaces = hooks.webhooks[0].namespace_selector, await hub.all(Namespace)
        managed = [ns.name for ns in namespaces if selector.matches(ns.labels) and not ns.deleting]
        if managed and (failure := await probe.failure_in(hub.client, managed[0])):
            yield (
                f"its API server cannot reach a webhook, so no job can be submitted: {failure}",
                "start the program behind that webhook, and let the API server reach its port",
            )
        for namespace in sorted({q.namespace for q in await hub.all(LocalQueue)} - {*managed}):
            yield (
                f"namespace {namespace} has a LocalQueue, but its jobs are not queued",
                f"let managedJobsNamespaceSelector match it, and {_REINSTALL}",
            )
    relay = await hub.client.get(ApiService, Key("", names.LOGS_SERVICE))
    if relay and dig(relay.status, "conditions.0.status") == "False":
        yield (
            "the log relay is unavailable, which also holds up the deletion of namespaces: "
            + dig(relay.status, "conditions.0.message", ""),
            "start the manager and let the API server reach it, or set hubq.logRelay to false "
            f"and {_REINSTALL}",
        )
    elif relay and (problem := await _problem_with_history(hub)):
        yield problem, f"see the pod and the log of {names.HISTORY}, and its database"


async def _problem_with_history(hub: Session) -> str:
    try:
        query = PageQuery(since=wall_clock() - timedelta(seconds=1), limit=1)
        coverage = (await overviews.ask(hub, "", QUERIES[PageQuery], query, Page)).coverage
    except Refused:  # It is off.
        return ""
    except Unavailable as error:
        return str(error)
    is_behind = coverage.begins is None or any(
        g.until - g.since > _MAX_LAG for g in coverage.gaps[-1:]
    )
    return "the history is not being recorded" if is_behind else ""


def _of_fleets(
    clusters: list[MultiKueueCluster], configs: list[MultiKueueConfig]
) -> Iterator[Problem]:
    registered = {each.name for each in clusters}
    if not registered:
        yield "it has no worker", "add one with `hubq join`"
    for config in configs:
        for name in sorted({*config.spec.clusters} - registered):
            yield (
                f"MultiKueueConfig {config.name} lists {name}, which is not registered",
                f"run `hubq join {name} --fleet {config.name}`, or take it off the list",
            )
        members = [each for each in clusters if each.name in config.spec.clusters]
        if members and all(map(cordon_on, members)):
            yield (
                f"every worker of MultiKueueConfig {config.name} is cordoned",
                f"run `hubq uncordon {members[0].name}`",
            )
    for name in sorted(registered.difference(*(each.spec.clusters for each in configs))):
        yield f"no MultiKueueConfig lists {name}, so it gets no job", f"run `hubq join {name}`"


async def _of_queues(hub: Session, clusters: list[MultiKueueCluster]) -> AsyncIterator[Problem]:
    """Yield the problems of queues and checks, each only for the object where it begins."""
    checks, queues = await hub.all(AdmissionCheck), await hub.all(ClusterQueue)
    local_queues = await hub.all(LocalQueue)
    setup: list[AdmissionCheck | ClusterQueue | LocalQueue] = [*checks, *queues, *local_queues]
    for each in setup:
        active, kind = conditions.find(each.status.conditions, ACTIVE), each.resource.kind
        if active and not active.holds and active.reason not in _FOLLOWS:
            where = f" -n {each.namespace}" if each.namespace else ""
            yield (
                f"{kind} {each.key} is not active: {active.message}",
                f"create what it names, or run `kubectl edit{where} {kind.lower()} {each.name}`",
            )
    for queue in queues:
        asked = auto_quota.asked_by(queue) or account.is_from_join(queue)
        if names.QUOTA_FROM in queue.annotations and not asked:
            yield (
                f"the quota written in ClusterQueue {queue.name} is overwritten with that of its "
                "workers, because its MultiKueueConfig has quotaManagement: Automated",
                f"run `kubectl annotate clusterqueue {queue.name} {names.QUOTA_MANAGEMENT}=Manual` "
                "and set its quota, or annotate it with Automated to keep it so",
            )
    dispatching = {each.name for each in checks if each.dispatches}
    feeding = {q.name for q in queues if any(rule.name in dispatching for rule in q.check_rules)}
    feeders = [each for each in local_queues if each.spec.cluster_queue in feeding]
    for problem in (
        *team_checks.of_shares(queues, await hub.visible(Cohort)),
        *team_checks.of_namespaces(feeders, queues, clusters),
    ):
        yield problem
    if dispatching and not feeders:
        yield (
            "no LocalQueue leads to a worker",
            f"give a ClusterQueue the AdmissionCheck {min(dispatching)} and a LocalQueue, "
            "or run `hubq team add`, or `hubq join` with --queue",
        )
