"""Sends spans through OpenTelemetry, as the standard `OTEL_*` variables say."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from dispatcher.api.spans import Span

_FLUSH_SECONDS = 2
_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


class BadTracingSetting(Exception):
    pass


class _ChosenIds(IdGenerator):
    """Hands the SDK the ids of the span being emitted, where it would draw random ones."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Tracing:
    def __init__(self, service: str, exporters: list[SpanExporter]) -> None:
        self.enabled = bool(exporters)
        self._ids = _ChosenIds()
        resource = Resource.create({SERVICE_NAME: service}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(
            resource=resource, id_generator=self._ids, shutdown_on_exit=False
        )
        for exporter in exporters:
            self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("hubq")

    def emit(self, span: Span) -> None:
        """Queue a span. A thread exports it, and drops it if the collector is down."""
        if not self.enabled:
            return
        # Every process asks the sampler about the trace as a whole, and so gets the same answer.
        verdict = self._provider.sampler.should_sample(Context(), span.trace_id, span.name)
        if verdict.decision is not Decision.RECORD_AND_SAMPLE:
            return
        context = Context()
        if span.parent_id:
            sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
            parent = trace.SpanContext(span.trace_id, span.parent_id, True, sampled)
            context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
        self._ids.trace_id, self._ids.span_id = span.trace_id, span.span_id
        start, end = (int(moment.timestamp() * 1e6) * 1000 for moment in (span.start, span.end))
        attributes = {key: value for key, value in span.attributes.items() if value != ""}
        started = self._tracer.start_span(
            span.name, context, attributes=attributes, start_time=start
        )
        if span.error:
            started.set_status(trace.StatusCode.ERROR, span.error)
        started.end(max(start, end))

    def close(self) -> None:
        """Flush, but do not let a collector that is down hold up the exit."""
        flush = threading.Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_SECONDS)


@contextmanager
def from_environment(service: str) -> Iterator[Tracing]:
    tracing = Tracing(service, [_exporter(name) for name in _exporter_names()])
    try:
        yield tracing
    finally:
        tracing.close()


def _otlp_setting(name: str) -> str:
    general = os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or general


def _exporter_names() -> list[str]:
    chosen = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp_setting("ENDPOINT") else "")
    return [name for name in map(str.strip, chosen.lower().split(",")) if name not in ("", "none")]


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        protocol = _otlp_setting("PROTOCOL") or "http/protobuf"
        if protocol not in _OTLP_EXPORTERS:
            raise BadTracingSetting(f"the OTLP protocol {protocol!r} is not grpc or http/protobuf")
        name = _OTLP_EXPORTERS[protocol]
    wanted = "zipkin_json" if name == "zipkin" else name
    for entry in entry_points(group="opentelemetry_traces_exporter", name=wanted):
        exporter: SpanExporter = entry.load()()
        return exporter
    raise BadTracingSetting(f"OTEL_TRACES_EXPORTER: {name!r} is not otlp, zipkin, console or none")
