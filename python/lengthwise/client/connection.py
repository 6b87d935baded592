"""Channels to the servers, and when and where a call is tried again."""

import ipaddress
import itertools
import math
import os
import random
import re
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import grpc

from lengthwise.client.diagnosis import Diagnosis
from lengthwise.client.messages import CLASSES, METHODS, PACKAGE, SERVICE
from lengthwise.results import InferenceError

File = str | os.PathLike[str]

_ADDRESS = re.compile(r"(?:\[(?P<ip>[0-9a-fA-F:.]+)\]|(?P<name>[\w.-]+)):(?P<port>[0-9]{1,5})")
_FIRST_WAIT_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 2.0
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # A name may have several addresses, as a headless Kubernetes service does.
    ("grpc.lb_policy_name", "round_robin"),
    # By gRPC's own waits, of up to two minutes, a restarted server would go unnoticed.
    ("grpc.initial_reconnect_backoff_ms", int(1000 * _FIRST_WAIT_SECONDS)),
    ("grpc.max_reconnect_backoff_ms", int(1000 * _LONGEST_WAIT_SECONDS)),
    # By default a name is looked up at most every 30 s, and a rolling update can be over by then.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
)
_KEEPALIVE_OPTIONS = (
    "grpc.keepalive_time_ms",
    "grpc.keepalive_timeout_ms",
    "grpc.http2.ping_timeout_ms",
    # Despite its name, the time allowed for connecting. A frozen server's kernel still accepts.
    "grpc.min_reconnect_backoff_ms",
)
_LARGEST_OPTION = 2**31 - 1


class Endpoint:
    """One server. `api` is `grpc` or `grpc.aio`."""

    def __init__(self, api: Any, address: str, credentials: Any, keepalive: float | None) -> None:
        self.address = address
        options: list[tuple[str, object]] = list(_CHANNEL_OPTIONS)
        if keepalive is not None:
            milliseconds = min(math.ceil(1000 * keepalive), _LARGEST_OPTION)
            options += [(name, milliseconds) for name in _KEEPALIVE_OPTIONS]
            options.append(("grpc.http2.max_pings_without_data", 0))
        if _is_loopback(address):
            # gRPC would send even these through $http_proxy, whose loopback is another machine's.
            options.append(("grpc.enable_http_proxy", 0))
        # The scheme keeps a host's name from being read as one.
        self.channel = _connect(api, credentials, options, f"dns:///{address}")
        # The authority is what a certificate must name.
        named = [*options, ("grpc.default_authority", address)]
        self.diagnosis = Diagnosis(address, partial(_connect, grpc, credentials, named))
        self.methods = {
            name: self.channel.unary_unary(
                f"/{PACKAGE}.{SERVICE}/{name}",
                request_serializer=CLASSES[f"{name}Request"].SerializeToString,
                response_deserializer=CLASSES[f"{name}Response"].FromString,
            )
            for name in METHODS
        }


class Attempts:
    """The tries of one call. They go round the servers, and wait only between rounds."""

    def __init__(
        self, endpoints: Sequence[Endpoint], first: int, retries: int, deadline: float | None
    ) -> None:
        self._endpoints = endpoints
        self._first = first
        self._retries = retries
        self._deadline = deadline
        self._failures = 0

    @property
    def endpoint(self) -> Endpoint:
        return self._endpoints[(self._first + self._failures) % len(self._endpoints)]

    @property
    def seconds_left(self) -> float | None:
        return None if self._deadline is None else max(0.0, self._deadline - time.monotonic())

    def wait_after(self, failure: Any) -> float:
        """The seconds until the next try. Raises InferenceError if there is to be none.

        Finding out why a server cannot be reached may take a second.
        """
        code, message = failure.code().name, failure.details() or ""
        if code == "CANCELLED":
            # gRPC cancels the calls that reach a server just as it closes.
            code, message = "UNAVAILABLE", "the server dropped the call"
        if code != "UNAVAILABLE":
            raise InferenceError(code, message) from None
        endpoint = self.endpoint
        self._failures += 1
        rounds, rest = divmod(self._failures, len(self._endpoints))
        if rest:
            return 0.0
        longest = min(_FIRST_WAIT_SECONDS * 2.0 ** min(rounds - 1, 32), _LONGEST_WAIT_SECONDS)
        # Callers that were refused together must not come back together.
        wait = random.uniform(longest / 2, longest)
        left = self.seconds_left
        if rounds > self._retries or (left is not None and wait >= left):
            reasons = endpoint.diagnosis.explain(message, left)
            raise InferenceError(code, f"{endpoint.address}: {reasons}") from None
        return wait


class Servers:
    """Calls take turns on the addresses."""

    def __init__(
        self, api: Any, addresses: Sequence[str], credentials: Any, keepalive: float | None
    ) -> None:
        self.endpoints = [Endpoint(api, address, credentials, keepalive) for address in addresses]
        self._turns = itertools.count()

    def attempts(self, retries: int, deadline: float | None) -> Attempts:
        return Attempts(self.endpoints, next(self._turns), retries, deadline)


def checked_addresses(given: str | Sequence[str]) -> list[str]:
    addresses = (
        [part.strip() for part in given.split(",")] if isinstance(given, str) else list(given)
    )
    for address in addresses or [""]:
        match = _ADDRESS.fullmatch(address)
        if match is None or not 0 < int(match["port"]) < 2**16:
            raise ValueError(f"an address is HOST:PORT, such as 127.0.0.1:8001, got {address!r}")
    return addresses


def tls_credentials(tls: bool, ca: File | None, cert: File | None, key: File | None) -> Any:
    """None for plain text."""
    if (cert is None) != (key is None):
        raise ValueError("tls_cert and tls_key go together: give both or neither")
    if not (tls or ca or cert):
        return None
    return grpc.ssl_channel_credentials(
        _pem("tls_ca", ca), _pem("tls_key", key), _pem("tls_cert", cert)
    )


def headers_for(token: str | None) -> tuple[tuple[str, str], ...]:
    if token is None:
        return ()
    # A token that was read from a file often ends with a newline.
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise ValueError("a token is printable ASCII with no spaces, and is not empty")
    return (("authorization", f"Bearer {token.strip()}"),)


def trace_headers() -> tuple[tuple[str, str], ...]:
    """Those that continue the caller's trace. OpenTelemetry is used only if it is imported."""
    if "opentelemetry.trace" not in sys.modules:
        return ()
    from opentelemetry import propagate

    headers: dict[str, str] = {}
    propagate.inject(headers)
    return tuple((name.lower(), value) for name, value in headers.items())


def _connect(api: Any, credentials: Any, options: Sequence[object], target: str) -> Any:
    if credentials is None:
        return api.insecure_channel(target, options)
    return api.secure_channel(target, credentials, options)


def _pem(argument: str, file: File | None) -> bytes | None:
    if file is None:
        return None
    text = Path(file).read_bytes()
    if b"-----BEGIN " not in text:
        raise ValueError(f"{argument} must name a PEM file, and {file} is not one")
    return text


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
