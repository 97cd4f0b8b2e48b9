"""The real history server on a database in memory, and the checks on what it ends up holding."""

import base64
from collections import defaultdict
from datetime import timedelta

from sqlalchemy import select

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.api.meta import decode, encode
from dispatcher.api.own_settings import History as Settings
from dispatcher.history.messages import Batch, Scoped, UsageQuery, UsageReport
from dispatcher.history.records import UNKNOWN, JobRecord, KeptLog
from dispatcher.kube.certificates import issue
from dispatcher.kube.transport import Response
from history_server import tables
from history_server.api import Api
from history_server.database import Database, url_for
from tests.simulation.replica import EPOCH
from tests.simulation.validation import holding

PAIR = issue(names.HISTORY, [names.HISTORY], EPOCH)


class History:
    """To a `Wire` it is a server. It counts no version, since it is no API server."""

    name, version = "history", 0

    def __init__(self, world):
        self._world, self.is_down = world, False
        self._first_began = None
        self.lose_everything()
        # By the UID of a hub's Workload: where each of its cycles was admitted.
        self.runs = defaultdict(dict)
        world.hub.observers.append(self._on_change)
        metadata = {"name": names.HISTORY, "namespace": "kueue-system"}
        metadata["annotations"] = {names.HISTORY_URL: f"https://{self.name}"}
        data = {
            k: base64.b64encode(v).decode()
            for k, v in zip(("tls.crt", "tls.key"), PAIR, strict=True)
        }
        world.hub.create("secrets", {"metadata": metadata, "data": data})

    def lose_everything(self):
        self._first_began = self._first_began and -1
        self._database = Database(url_for("", ":memory:"))
        self._api = Api(self._database, Settings(), self._world.hub.clock)

    def handle(self, request):
        self._first_began = self._first_began or tables.seconds(decode(request.body, Batch).began)
        if self.is_down:
            return Response(503, b'{"message": "its database cannot be used"}')
        answer = self._api.answer(request.path, request.body)
        if answer.status not in (200, 409):
            self._world.fail(f"history: it refused a batch: {answer.body}")
        return answer

    def _on_change(self, change):
        _, plural, _, new = change
        if plural == "workloads" and new:
            runs, true = self.runs[new["metadata"]["uid"]], holding(new)
            evictions = dig(new, "status.schedulingStats.evictions", [])
            if "Admitted" in true and "Evicted" not in true:
                runs[1 + sum(each["count"] for each in evictions)] = dig(
                    new, "status.clusterName", ""
                )

    def _all(self, column):
        with self._database.transaction() as db:
            return db.execute(select(*column)).all()

    @property
    def jobs(self):
        return [decode(record, JobRecord) for (record,) in self._all([tables.jobs.c.record])]

    @property
    def logs(self):
        stored = self._all([tables.logs.c.record, tables.logs.c.text])
        return [decode(record, KeptLog).but(text=text) for record, text in stored]

    @property
    def gaps(self):
        return self._all(tables.gaps.c)

    def usage(self):
        now, month = self._world.hub.clock(), timedelta(days=30)
        # It asks from a later day, since a manager's clock may be ahead of the hub's.
        later = Api(self._database, Settings(), lambda: now + month)
        query = Scoped(None, UsageQuery("worker", now - month))
        return decode(later.answer("/usage", encode(query)).body, UsageReport).rows

    def unfinished_business(self):
        """Every run is there once, on its worker, unless the history admits to a gap."""
        jobs, has_gaps = {each.uid: each for each in self.jobs}, bool(self.gaps)
        for uid, runs in self.runs.items():
            job = jobs.get(uid)
            recorded = {each.number: each.worker for each in job.runs} if job else {}
            if not recorded.items() <= runs.items():
                yield f"history: {job.name} is said to have run as {recorded}, not {runs}"
            if job and not (job.ended and all(each.ended for each in job.cycles)):
                yield f"history: {job.name} has not ended"
            is_whole = job and recorded == runs and job.state != UNKNOWN
            if not (
                has_gaps
                or self._began_late
                or (is_whole and not any(c.is_unmeasured for c in job.runs))
            ):
                yield f"history: {uid} ran as {runs}, and without a gap the record is {job}"
        counted, recorded = (
            sum(row.runs for row in self.usage()),
            sum(len(j.runs) for j in jobs.values()),
        )
        if counted != recorded:
            yield f"history: {counted} runs are counted, and {recorded} recorded"

    @property
    def _began_late(self):
        """True if the first recording never became complete, and so the history begins later."""
        ((began,),) = self._all([tables.state.c.began])
        return began is None or began != self._first_began
