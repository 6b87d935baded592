"""An OpenTelemetry collector on loopback, built on the protocol's official definitions."""

import gzip
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Span

_SERVICE = trace_service_pb2.DESCRIPTOR.services_by_name["TraceService"].full_name


@dataclass(frozen=True)
class Export:
    path: str
    headers: Mapping[str, str]  # In lower case.
    body: bytes


class Collector:
    """Takes `protocol`, which is grpc, http/protobuf or http/json, inside a `with` block.

    It reads nothing until it is asked, and so takes little of a benchmark's cores. While `awake` is
    clear it answers no export. JSON is left unparsed, in `exports`.
    """

    def __init__(self, protocol: str = "http/protobuf") -> None:
        self.exports: list[Export] = []
        self.awake = threading.Event()
        self.awake.set()
        self._protocol = protocol
        self._arrived = threading.Condition()
        self._stopping = ExitStack()

    def __enter__(self) -> Self:
        self._port = self._serve_grpc() if self._protocol == "grpc" else self._serve_http()
        return self

    def __exit__(self, *_: object) -> None:
        self.awake.set()
        self._stopping.close()

    @property
    def variables(self) -> dict[str, str]:
        """Those that send a server's spans here."""
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": self._protocol,
            "no_proxy": "127.0.0.1",
        }

    def resources(self) -> Iterator[ResourceSpans]:
        for export in list(self.exports):
            yield from trace_service_pb2.ExportTraceServiceRequest.FromString(
                export.body
            ).resource_spans

    def spans(self) -> Iterator[Span]:
        return (s for each in self.resources() for scope in each.scope_spans for s in scope.spans)

    def wait_for(self, done: Callable[[Sequence[Span]], object], seconds: float = 60) -> list[Span]:
        """All the spans, once they satisfy `done`."""
        with self._arrived:
            if not self._arrived.wait_for(lambda: done(list(self.spans())), seconds):
                raise TimeoutError(f"the spans that came are {[s.name for s in self.spans()]}")
        return list(self.spans())

    def _take(self, export: Export) -> bytes:
        with self._arrived:
            self.exports.append(export)
            self._arrived.notify_all()
        self.awake.wait()
        return b""

    def _serve_grpc(self) -> int:
        def export(body: bytes, context: Any) -> bytes:
            return self._take(Export(_SERVICE, dict(context.invocation_metadata()), body))

        server = grpc.server(ThreadPoolExecutor(4))
        methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE, methods)])
        port = int(server.add_insecure_port("127.0.0.1:0"))
        server.start()
        self._stopping.callback(server.stop, None)
        return port

    def _serve_http(self) -> int:
        take = self._take

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self) -> None:
                headers = {name.lower(): value for name, value in self.headers.items()}
                body = self.rfile.read(int(headers["content-length"]))
                is_zipped = headers.get("content-encoding") == "gzip"
                take(Export(self.path, headers, gzip.decompress(body) if is_zipped else body))
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_: Any) -> None:
                pass

        server = self._stopping.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self._stopping.callback(server.shutdown)
        return server.server_port
