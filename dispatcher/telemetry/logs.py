"""Logs one JSON object a line on standard error, so that no user's text can forge a line."""

import json
import logging
from datetime import UTC, datetime

_QUIET_SECONDS = 60


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and not _from_exporter(record):
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


class _ExporterOncePerMinute(logging.Filter):
    """Lets one line a minute through while the collector is down, and not one for each batch."""

    _next = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if not _from_exporter(record):
            return True
        due = record.created >= self._next
        if due:
            self._next = record.created + _QUIET_SECONDS
        return due


def _from_exporter(record: logging.LogRecord) -> bool:
    return record.name.startswith("opentelemetry")


def _is_news(record: logging.LogRecord) -> bool:
    """False for uvloop's traceback when TLS data arrives on a connection that is closed."""
    return not (record.name == "asyncio" and str(record.msg).startswith("Fatal error on SSL"))


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    handler.addFilter(_ExporterOncePerMinute())
    handler.addFilter(_is_news)
    logging.basicConfig(level=logging.INFO, handlers=[handler])
