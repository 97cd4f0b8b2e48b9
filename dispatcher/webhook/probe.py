"""Tries a cluster's webhooks with a Job that is never stored."""

from dispatcher.api import names
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube.client import Client
from dispatcher.kube.errors import Refused, WebhookFailed


async def failure_in(client: Client, namespace: str) -> str:
    """Return why a webhook cannot be called. A policy that refuses the Job is no failure."""
    pod = {"restartPolicy": "Never", "containers": [{"name": "probe", "image": "probe"}]}
    metadata = {"generateName": "hubq-probe-", "namespace": namespace}
    job = BatchJob.of({"metadata": metadata, "spec": {"template": {"spec": pod}}})
    try:
        await client.create(job.with_labels({names.QUEUE: "probe"}), dry_run=True)
    except Refused:
        pass
    except WebhookFailed as error:
        return str(error).removeprefix("Internal error occurred: ")
    return ""
