"""Passes queries on to the history server, narrowed to the namespaces that the caller may see."""

from functools import partial
from typing import Any

import msgspec

from dispatcher.history.messages import DOWN, OFF, QUERIES, JobQuery, LogQuery, Scoped
from dispatcher.kube.errors import KubeError, Refused
from manager.api.access import Access
from manager.api.failures import Failure
from manager.api.parts import Part, Question
from manager.history.client import HistoryClient


def parts(history: HistoryClient, access: Access) -> dict[str, Part]:
    async def ask(part: str, shape: type[Any], question: Question) -> msgspec.Raw:
        if not history.is_on:
            raise Failure(404, OFF)
        scoped = await _scoped(question, question.parsed(shape), access)
        try:
            return msgspec.Raw(await history.call(part, scoped))
        except Refused as error:
            raise Failure(400, str(error)) from None
        except KubeError as error:
            raise Failure(502, f"{DOWN} ({error})") from None

    return {part: partial(ask, part, shape) for shape, part in QUERIES.items()}


async def _scoped(question: Question, query: object, access: Access) -> Scoped[object]:
    """Only those who may see every namespace can see one that has been deleted."""
    caller, asked, is_log = question.caller, question.namespace, isinstance(query, LogQuery)
    visible = await access.namespaces(caller, asked)
    if is_log:
        await access.require_logs(caller, asked)
    if visible is None:
        return Scoped(None, query)
    is_by_uid = is_log or (isinstance(query, JobQuery) and bool(query.uid))
    if (is_by_uid or not visible) and await access.sees_all(caller, with_logs=is_log):
        return Scoped(None, query, former="" if is_by_uid else asked)
    return Scoped(tuple(each.uid for each in visible), query)
