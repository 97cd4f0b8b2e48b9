"""Finds or makes the runtime that a TrainJob needs on its worker."""

from dispatcher.api.meta import Metadata
from dispatcher.api.workload import Workload
from dispatcher.jobs.trainjob import TrainJob
from dispatcher.kube.client import Client
from dispatcher.kube.errors import Refused
from dispatcher.placement.managed import dependencies
from dispatcher.placement.managed.settings import is_made_by, marked


async def prepared(worker: Client, job: TrainJob, copy: Workload, pool: str) -> TrainJob | None:
    """Return the job with the runtime that it will have there, or None if that was only just made.

    A managed worker gets a runtime for each run, in the job's namespace, which goes with the copy.
    Trainer's webhook needs a moment to see it.
    """
    owners = (dependencies.owner_for(copy),)
    own = job.runtime_to_send(Metadata(copy.name, copy.namespace, owner_references=owners))
    if pool and own:
        job = job.referring_to(own)
    found = await worker.get(*job.runtime_in(job.namespace))
    if pool and own and found is None:
        await worker.create(marked(own, pool))
        return None
    if found is None or (pool and own and not is_made_by(found, pool)):
        raise Refused(f"it has no {job.runtime_title}")
    return job.with_runtime(found)
