"""The verbs for a history server's database, as a manager would use it."""

from datetime import UTC, datetime, timedelta

from dispatcher.api import config
from dispatcher.api.meta import decode, encode
from dispatcher.history.messages import (
    QUERIES,
    Batch,
    JobQuery,
    LogQuery,
    Page,
    PageQuery,
    Scoped,
    UsageQuery,
    UsageReport,
)
from dispatcher.history.records import Charge, Charges, CycleRecord, JobRecord, KeptLog
from dispatcher.overview.filters import JobFilter
from history_server.api import Api
from history_server.database import Database, url_for

MIDNIGHT = datetime(2026, 3, 1, tzinfo=UTC)
GPU = "nvidia.com/gpu"


def at(hours):
    return None if hours is None else MIDNIGHT + timedelta(hours=hours)


def run(start, end, number=1, gpus=8, worker="east", flavor="h100", **more):
    charges = (Charges(at(start), (Charge(flavor, GPU, gpus),)),)
    cycle = CycleRecord(number, at(start), team="vision", worker=worker, charges=charges)
    return cycle.but(started=at(start), ended=at(end), **more)


def job(name, *cycles, namespace="ml", **more):
    """It has succeeded if its last cycle has ended."""
    ended = cycles[-1].ended if cycles else None
    state, created = "Succeeded" if ended else "Running", cycles[0].started if cycles else at(0)
    record = JobRecord(
        f"uid-{name}", namespace, f"uid-{namespace}", "job", name, state, "queue", created
    )
    return record.but(**{"ended": ended, "cycles": cycles, "user": "ann"} | more)


def log(name, cycle, text, position=0, namespace="ml"):
    return KeptLog(f"uid-{name}", f"uid-{namespace}", cycle, position, "pod", "main", text=text)


class History:
    def __init__(self, url, file):
        self.now, self.database = at(0), Database(url_for(url, str(file)))
        self._term = 0
        self.configure()
        self.take_over()

    def configure(self, **settings):
        parsed, _ = config.parse(encode({"hubq": {"history": settings}}))
        self.api = Api(self.database, parsed.hubq.history, lambda: self.now)

    def take_over(self, hours=0):
        """As a new leader would."""
        self.now, self._term = at(hours), self._term + 1
        self.batch = Batch(f"recording-{hours}", self.now, 0, 0, self.now, term=self._term)

    def record(self, *jobs, hours=None, **more):
        self.now = at(hours) or self.now
        batch = self.batch.but(number=self.batch.number + 1, sent=self.now)
        sent = batch.but(**{"jobs": jobs, "is_complete": True} | more)
        assert self.deliver(sent) == 200
        self.batch = batch.but(acknowledged=batch.number)
        return sent

    def deliver(self, batch):
        return self.api.answer("/batch", encode(batch)).status

    def ask(self, query, shape, namespaces=None):
        uids = None if namespaces is None else tuple(f"uid-{each}" for each in namespaces)
        answer = self.api.answer(f"/{QUERIES[type(query)]}", encode(Scoped(uids, query)))
        assert answer.status == 200, answer.body
        return decode(answer.body, shape)

    def names(self, namespaces=None, **wanted):
        page = self.ask(PageQuery(JobFilter(**wanted)), Page, namespaces)
        return [each.name for each in page.jobs]

    def job(self, name, namespaces=None):
        return self.ask(JobQuery(kind="job", name=name), JobRecord | None, namespaces)

    def logs(self, name, cycle, namespaces=None):
        kept = self.ask(LogQuery(f"uid-{name}", cycle), list[KeptLog], namespaces)
        return [each.text for each in kept]

    def usage(self, since=-720, until=None, by="team", namespaces=None, **more):
        return self.ask(UsageQuery(by, at(since), at(until), **more), UsageReport, namespaces)

    def hours(self, *range, **options):
        return {each.name: each.hours.get(GPU) for each in self.usage(*range, **options).rows}
