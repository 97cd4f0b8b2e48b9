"""Verbs for Pods and Deployments."""

from dispatcher.jobs.deployment import Deployment
from dispatcher.jobs.pod import PodJob
from tests.fleet.basics import eventually, pod_template


async def submit_pod(side, name, queue="queue", priority=None, labels=None, **script):
    template = pod_template(**script)
    annotations = template["metadata"]["annotations"]
    return await side.create(PodJob, name, template["spec"], queue, priority, labels, annotations)


async def deploy(side, replicas, queue="queue", **script):
    template = pod_template(restartPolicy="Always", **script)
    template["metadata"]["labels"] = {"app": "serve"}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": "serve"}},
        "template": template,
    }
    return await side.create(Deployment, "serve", spec, queue)


async def rolled_out(deployment, replicas, others=0):
    """With a Workload for each replica, and only that many `others`."""

    def done(found):
        counts = (
            found.at(f"status.{each}", 0)
            for each in ("replicas", "updatedReplicas", "readyReplicas")
        )
        current = found.at("status.observedGeneration") == found.metadata.generation
        return current and set(counts) == {replicas}

    await deployment.side.sees(Deployment, deployment.name, done)
    await eventually(lambda: len(deployment.side.workloads) == replicas + others)
