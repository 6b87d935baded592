"""Traces, from a caller with the real SDK to a collector on the official protocol definitions."""

import json
import re
import socket
import time
from contextlib import contextmanager

import numpy as np
import pytest
from http_calls import call
from opentelemetry import propagate
from opentelemetry.sdk.trace import TracerProvider
from serving import Served, as_message, fails_with, in_batches_of, write_model
from toy_models import POISON, SUMS, assert_sums, floats, noise, sums

import lengthwise
from harness.collector import Collector

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
SAMPLED = f"00-{TRACE}-{PARENT}-01"
INFER = "inference.GRPCInferenceService/ModelInfer"
SECRET = "zebra"
PROMPTLY = {"OTEL_BSP_SCHEDULE_DELAY": "10"}


@pytest.fixture(scope="module")
def models(text_folders, tmp_path_factory):
    home = tmp_path_factory.mktemp("models")
    write_model(home / "sums", sums, SUMS)
    write_model(home / "threes", sums, SUMS + in_batches_of(3))
    (home / "embedding").symlink_to(text_folders / "embedding")
    return home


@contextmanager
def traced(models, *flags, protocol="http/protobuf", **variables):
    """Once the server has stopped, the collector has every span."""
    with (
        Collector(protocol) as collector,
        Served(models, *flags, env=collector.variables | variables) as server,
    ):
        yield server, collector


def send(server, x, model="sums", **headers):
    return server.stub.ModelInfer.future(as_message(model, {"x": x}), metadata=[*headers.items()])


def attributes(holder):
    return {x.key: getattr(x.value, x.value.WhichOneof("value")) for x in holder.attributes}


def named(spans, name):
    return [span for span in spans if span.name == name]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_callers_trace_continues_over_grpc_and_http(models, protocol):
    tracer, callers = TracerProvider().get_tracer("caller"), {}
    headers = {"OTEL_EXPORTER_OTLP_HEADERS": "api-key=k", "OTEL_RESOURCE_ATTRIBUTES": "zone=a"}
    with traced(models, protocol=protocol, **headers) as (server, collector):
        with (
            tracer.start_as_current_span("a") as callers[INFER],
            lengthwise.Client(server.address) as client,
        ):
            client.infer(SECRET, model="embedding")
        with tracer.start_as_current_span("b") as callers["POST /v1/embeddings"]:
            propagate.inject(carrier := {})
            body = {"model": "embedding", "input": SECRET}
            assert call(server, "/v1/embeddings", body, carrier).status == 200

    for name, caller in callers.items():
        context = caller.get_span_context()
        own = [s for s in collector.spans() if int.from_bytes(s.trace_id) == context.trace_id]
        assert len(own) == 5
        [whole], *steps = (named(own, n) for n in (name, "tokenize", "queue", "batch", "reply"))
        assert int.from_bytes(whole.parent_span_id) == context.span_id
        assert whole.kind == whole.SPAN_KIND_SERVER
        assert attributes(whole).items() >= {("lengthwise.model", "embedding")}
        assert {step.parent_span_id for [step] in steps} == {whole.span_id}
        # Each step lies within the request and after the one before, but for the clocks' jitter.
        times = [t for [s] in steps for t in (s.start_time_unix_nano, s.end_time_unix_nano)]
        times = [caller.start_time, whole.start_time_unix_nano, *times, whole.end_time_unix_nano]
        assert np.diff(times).min() > -50e6
    for resource in collector.resources():
        expected = {("service.name", "lengthwise"), ("zone", "a")}
        assert attributes(resource.resource).items() >= expected
    assert {export.headers["api-key"] for export in collector.exports} == {"k"}
    assert not any(SECRET.encode() in export.body for export in collector.exports)


def test_a_batch_links_to_its_requests_and_they_to_it(models):
    with traced(models, OTEL_SERVICE_NAME="ours") as (server, collector):
        unsampled = {"traceparent": f"00-{TRACE}-{PARENT}-00"}
        calls = [
            send(server, noise(n), "threes", **h) for n, h in ((2, {}), (5, {}), (3, unsampled))
        ]
        assert all(each.result() for each in calls)
    spans = list(collector.spans())
    [batch], requests = named(spans, "batch"), named(spans, INFER)
    assert len(requests) == 2
    assert {(x.trace_id, x.span_id) for x in batch.links} == {
        (x.trace_id, x.span_id) for x in requests
    }
    assert [[x.span_id for x in reply.links] for reply in named(spans, "reply")] == [
        [batch.span_id]
    ] * 2
    assert attributes(batch) == {
        "lengthwise.model": "threes",
        "lengthwise.version": "1",
        "lengthwise.rows": 3,
        "lengthwise.requests": 3,
        "lengthwise.elements.real": 10,
        "lengthwise.elements.padding": 5,
    }
    assert {attributes(each.resource)["service.name"] for each in collector.resources()} == {"ours"}


def test_a_header_that_is_malformed_starts_a_new_trace(models):
    bad = [
        "x",
        f"ff-{TRACE}-{PARENT}-01",
        f"00-{'0' * 32}-{PARENT}-01",
        f"00-{TRACE}-{'0' * 16}-01",
    ]
    with traced(models) as (server, collector):
        for header in (*bad, SAMPLED):
            send(server, noise(2), traceparent=header, tracestate="a=1").result()
    found = [
        (s.trace_id.hex() == TRACE, s.parent_span_id.hex(), s.trace_state)
        for s in named(collector.spans(), INFER)
    ]
    assert sorted(found) == [(False, "", "")] * len(bad) + [(True, PARENT, "a=1")]


def test_a_failure_has_its_code_and_none_of_the_callers_words(models):
    with traced(models, "--log-requests", "on") as (server, collector):
        with fails_with("INTERNAL"):
            send(server, floats(POISON)).result()
        with fails_with("NOT_FOUND"):
            send(server, noise(1), SECRET).result()
        assert call(server, f"/models/{SECRET}/embed", SECRET.encode()).status == 400
    failed = {(s.name, attributes(s)["error.type"]) for s in collector.spans() if s.status.code}
    assert failed == {(INFER, "INTERNAL"), ("batch", "INTERNAL")}
    # The caller's own faults are no errors of the server's.
    refused = [attributes(s) for s in collector.spans() if not s.status.code]
    assert [x["rpc.grpc.status_code"] for x in refused if "rpc.method" in x] == [5]
    [posted] = [x for x in refused if "url.path" in x]
    assert (posted["http.response.status_code"], posted["url.scheme"]) == (400, "http")
    assert not any(SECRET.encode() in export.body for export in collector.exports)
    assert len(re.findall(r" request trace_id=", server.log())) == 3
    assert SECRET not in server.log()


@pytest.mark.parametrize(
    ("variables", "requests", "warning"),
    [
        ({"OTEL_SDK_DISABLED": "TRUE"}, 0, ""),
        ({"OTEL_TRACES_EXPORTER": "none"}, 0, ""),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, 0, "ignoring 'zipkin'"),
        ({"OTEL_TRACES_SAMPLER": "always_off"}, 0, ""),
        (
            {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"},
            1,
            "",
        ),
        ({"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "2"}, 2, "0 to 1"),
        ({"OTEL_TRACES_SAMPLER": "xray", "OTEL_SDK_DISABLED": ""}, 2, "got 'xray'"),
    ],
)
def test_the_standard_variables_choose_what_is_exported(models, variables, requests, warning):
    with traced(models / "sums", **variables) as (server, collector):
        send(server, noise(2)).result()
        send(server, noise(2), traceparent=SAMPLED).result()
    assert len(named(collector.spans(), INFER)) == requests
    assert warning in server.log() if warning else "warning" not in server.log()


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_collector_that_hangs_holds_up_no_request_and_no_shutdown(models, protocol):
    small = {"OTEL_BSP_MAX_QUEUE_SIZE": "8", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "8", **PROMPTLY}
    variables = {"OTEL_EXPORTER_OTLP_TIMEOUT": "3600000", **small}
    with traced(models / "sums", protocol=protocol, **variables) as (server, collector):
        collector.awake.clear()
        server.infer("sums", {"x": noise(1)})
        collector.wait_for(len)
        for x in map(noise, range(1, 33)):
            assert_sums(server.infer("sums", {"x": x}), x)
        assert len(collector.exports) == 1
        assert server.stop() == 0
    assert server.log().count("queue is full") == 1
    assert "dropped the spans" in server.log()


def test_the_timeout_is_in_milliseconds_and_exports_keep_to_their_size(models):
    variables = {"OTEL_EXPORTER_OTLP_TIMEOUT": "300", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "3"}
    with traced(models / "sums", protocol="grpc", **variables | PROMPTLY) as (server, collector):
        collector.awake.clear()
        server.infer("sums", {"x": noise(1)})
        server.wait_for_log("(?i)error .*deadline")
        collector.awake.set()
        server.infer_all("sums", [{"x": noise(1)}] * 8)
    assert max(len(each.scope_spans[0].spans) for each in collector.resources()) == 3


def test_an_export_in_json_has_its_ids_in_hex(models):
    with traced(models / "sums", protocol="http/json") as (server, collector):
        send(server, noise(2), traceparent=SAMPLED).result()
    [export] = collector.exports
    assert export.headers["content-type"] == "application/json"
    spans = json.loads(export.body)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert {span["traceId"] for span in spans} == {TRACE}
    assert [span["parentSpanId"] for span in spans if span["name"] == INFER] == [PARENT]


def test_a_collector_that_is_not_there_is_in_the_log(models):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        variables = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint, "no_proxy": "127.0.0.1"}
        with Served(models / "sums", env=variables | PROMPTLY) as server:
            assert_sums(server.infer("sums", {"x": noise(3)}), noise(3))
            server.wait_for_log("error .*OTLP")
            assert server.stop() == 0


def test_the_request_log_needs_no_collector_and_is_off_by_default(models):
    with Served(models, "--log-requests", "on") as server:
        body = {"inputs": [SECRET, SECRET]}
        assert call(server, "/models/embedding/embed", body, {"traceparent": SAMPLED}).status == 200
        times = " ".join(
            rf"{step}_ms=[\d.]+" for step in ("total", "tokenize", "queue", "run", "reply")
        )
        start = f'request trace_id={TRACE} call="POST /embed" status=OK model="embedding" version=1'
        server.wait_for_log(rf"{start} rows=2 batch_rows=[12] {times}$")
    assert SECRET not in server.log()
    assert "exporting traces" not in server.log()
    with Served(models / "sums") as server:
        send(server, noise(2), traceparent=SAMPLED).result()
    assert "trace" not in server.log()


def test_the_process_metrics_agree_with_the_kernel(models):
    with Served(models / "sums") as server:
        before, metrics = server.cpu_seconds(), server.metrics()
        assert before <= metrics.sum("process_cpu_seconds_total") <= server.cpu_seconds() + 0.1
        assert metrics.sum("process_resident_memory_bytes") == pytest.approx(
            server.memory_bytes(), rel=0.1
        )
        assert metrics.sum("process_virtual_memory_bytes") > server.memory_bytes()
        assert metrics.sum("process_threads") == pytest.approx(server.threads(), abs=4)
        assert 3 < metrics.sum("process_open_fds") < metrics.sum("process_max_fds")
        assert 0 < time.time() - metrics.sum("process_start_time_seconds") < 3600


def test_the_variables_are_read_as_their_specification_says(models):
    with Collector() as collector:
        variables = collector.variables | {
            "OTEL_RESOURCE_ATTRIBUTES": " team = search%2C%20ads ,zone=a",
            "OTEL_PROPAGATORS": "b3, tracecontext",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        }
        variables["OTEL_EXPORTER_OTLP_ENDPOINT"] += "/"
        with Served(models, env=variables) as server:
            call(server, "/embed", {"inputs": "a"}, {"b3": f"{TRACE}-{PARENT}-1"})
            headers = {"traceparent": SAMPLED, "tracestate": "a=1", "Tracestate": "b=2"}
            call(server, "/embed", {"inputs": "a"}, headers)
    [export] = collector.exports
    assert (export.path, export.headers["content-encoding"]) == ("/v1/traces", "gzip")
    [service] = collector.resources()
    assert attributes(service.resource)["team"] == "search, ads"
    calls = [s for s in collector.spans() if s.name == "POST /embed"]
    assert [(s.trace_id.hex(), s.trace_state) for s in calls] == [(TRACE, ""), (TRACE, "a=1,b=2")]
