"""Passes queries on to the history server, narrowed to the namespaces that the caller may see."""

from functools import partial
from typing import Any

import msgspec

from dispatcher.history.messages import OFF, QUERIES, LogQuery, Scoped
from dispatcher.kube.errors import KubeError, Refused
from manager.api.access import Access
from manager.api.failures import Failure
from manager.api.parts import Part, Question
from manager.history.client import HistoryClient


def parts(history: HistoryClient, access: Access) -> dict[str, Part]:
    async def ask(part: str, shape: type[Any], question: Question) -> msgspec.Raw:
        if not history.is_on:
            raise Failure(404, OFF)
        query, visible = question.parsed(shape), await access.namespaces(*question[:2])
        if shape is LogQuery:
            await access.require_logs(question.caller, question.namespace)
        uids = None if visible is None else tuple(each.uid for each in visible)
        try:
            return msgspec.Raw(await history.call(part, Scoped(uids, query)))
        except Refused as error:
            raise Failure(400, str(error)) from None
        except KubeError as error:
            raise Failure(502, f"the history does not answer ({error})") from None

    return {part: partial(ask, part, shape) for shape, part in QUERIES.items()}
