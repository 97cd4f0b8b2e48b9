"""Tries a cluster's webhooks with a Job that is never stored."""

from dispatcher.api import names
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube.client import Client
from dispatcher.kube.errors import Refused, WebhookFailed


async def failure_in(client: Client, namespace: str) -> str:
    """Empty also if a policy refuses the Job, which says nothing about real ones."""
    pod = {"restartPolicy": "Never", "containers": [{"name": "probe", "image": "probe"}]}
    metadata = {
        "generateName": "hubq-probe-",
        "namespace": namespace,
        "labels": {names.QUEUE: "probe"},
    }
    try:
        await client.create(
            BatchJob.of({"metadata": metadata, "spec": {"template": {"spec": pod}}}), dry_run=True
        )
    except Refused:
        pass
    except WebhookFailed as error:
        return str(error).removeprefix("Internal error occurred: ")
    return ""
