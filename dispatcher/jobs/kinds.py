"""The job kinds that hubq has an adapter for."""

from dispatcher.api.config import Configuration
from dispatcher.jobs.base import Job
from dispatcher.jobs.batch import BatchJob

KINDS: tuple[type[Job], ...] = (BatchJob,)


def enabled(config: Configuration) -> tuple[type[Job], ...]:
    return tuple(kind for kind in KINDS if kind.framework in config.integrations.frameworks)


def unsupported(config: Configuration) -> list[str]:
    known = {kind.framework for kind in KINDS}
    return [name for name in config.integrations.frameworks if name not in known]
