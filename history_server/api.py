"""Turns the manager's requests into transactions. The simulator calls this without a server."""

import logging
from collections.abc import Callable
from typing import Any

import msgspec
from sqlalchemy import Connection

from dispatcher.api.meta import Instant, decode, encode
from dispatcher.api.own_settings import History
from dispatcher.history.messages import (
    QUERIES,
    Batch,
    JobQuery,
    LogQuery,
    PageQuery,
    Scoped,
    UsageQuery,
)
from dispatcher.kube.clock import Clock
from dispatcher.kube.transport import Response
from history_server import reading, retention, usage_report, writing
from history_server.database import Database, DatabaseError
from history_server.reading import Namespaces

log = logging.getLogger(__name__)

_QUERIES: dict[str, tuple[Any, Callable[[Connection, Namespaces, Any, Instant], object]]] = {
    f"/{QUERIES[PageQuery]}": (Scoped[PageQuery], reading.page),
    f"/{QUERIES[JobQuery]}": (Scoped[JobQuery], reading.job),
    f"/{QUERIES[LogQuery]}": (Scoped[LogQuery], reading.kept_logs),
    f"/{QUERIES[UsageQuery]}": (Scoped[UsageQuery], usage_report.report),
}
BATCH = "/batch"
PATHS = (BATCH, *_QUERIES)


class Api:
    """Its methods block, and are called from threads."""

    def __init__(self, database: Database, settings: History, clock: Clock) -> None:
        self._database = database
        self._settings = settings
        self._clock = clock
        self._last_problem = ""

    def answer(self, path: str, body: bytes) -> Response:
        try:
            with self._database.transaction() as db:
                answer = self._run(db, path, body)
        except writing.UnknownRecording:
            return _failure(409, "the database lacks earlier batches of this recording")
        except (msgspec.DecodeError, ValueError, OverflowError) as error:
            return _failure(400, f"the request is malformed: {error}")
        except DatabaseError as error:
            self._report(str(error))
            return _failure(
                503, "its database cannot be used, and the log of hubq-history says why"
            )
        if path == BATCH:
            self._report("")
        return Response(200, encode(answer))

    def _run(self, db: Connection, path: str, body: bytes) -> object:
        if path == BATCH:
            writing.store(db, decode(body, Batch), self._settings.logs)
            return None
        shape, read = _QUERIES[path]
        asked = decode(body, shape)
        visible = reading.once_named(db, asked.former) if asked.former else asked.namespaces
        return read(db, visible, asked.query, self._clock())

    def expire_some(self) -> bool:
        """Delete some of what is past the retention, and return whether more is left."""
        try:
            with self._database.transaction() as db:
                return retention.expire_some(db, self._settings.retention, self._clock())
        except DatabaseError as error:
            self._report(str(error))
            return False

    def _report(self, problem: str) -> None:
        if problem and problem != self._last_problem:
            log.error("cannot use the database: %s", problem)
        elif self._last_problem and not problem:
            log.info("the database works again")
        self._last_problem = problem


def _failure(status: int, message: str) -> Response:
    return Response(status, encode({"code": status, "message": message}))
