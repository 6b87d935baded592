"""Why none of a name's addresses can be reached.

gRPC reports only the address that failed last. With `localhost`, a refusal from ::1 can so hide a
bad certificate at 127.0.0.1.
"""

import math
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from lengthwise.client.messages import PACKAGE, SERVICE

_LAST_ERROR = "last error: "
_MOST_ADDRESSES = 4
_PATIENCE_SECONDS = 1.0
_FRESH_SECONDS = 2.0


class Diagnosis:
    """Tries each address by itself. `connect` opens a blocking channel to one of gRPC's targets."""

    def __init__(self, address: str, connect: Callable[[str], Any]) -> None:
        self._host, _, self._port = address.rpartition(":")
        self._connect = connect
        self._lock = threading.Lock()
        self._reasons, self._stale_at = "", -math.inf

    def explain(self, error: str, seconds: float | None) -> str:
        """Each address's own error, or else gRPC's `error`. It may wait for up to `seconds`."""
        is_numeric = self._host.startswith("[") or not self._host.strip("0123456789.")
        if is_numeric or _LAST_ERROR not in error:
            return error
        patience = _PATIENCE_SECONDS if seconds is None else min(seconds, _PATIENCE_SECONDS)
        # Calls that fail together share one round of tries.
        with self._lock:
            if time.monotonic() >= self._stale_at:
                with ThreadPoolExecutor(_MOST_ADDRESSES) as pool:
                    reasons = pool.map(lambda at: self._reason(at, patience), self._targets())
                self._reasons = "; ".join(filter(None, reasons))
                self._stale_at = time.monotonic() + _FRESH_SECONDS
            return self._reasons or error

    def _targets(self) -> list[str]:
        # gRPC takes localhost for both, whatever the system says.
        ips = {"127.0.0.1", "::1"}
        if self._host != "localhost":
            try:
                ips = {str(found[4][0]) for found in socket.getaddrinfo(self._host, None)}
            except OSError:
                return []
        hosts = sorted(f"ipv6:[{ip}]" if ":" in ip else f"ipv4:{ip}" for ip in ips)
        return [f"{host}:{self._port}" for host in hosts[:_MOST_ADDRESSES]]

    def _reason(self, target: str, seconds: float) -> str:
        """Empty unless connecting fails."""
        with self._connect(target) as channel:
            try:
                channel.unary_unary(f"/{PACKAGE}.{SERVICE}/ServerLive")(b"", timeout=seconds)
            except grpc.RpcError as failure:
                return str(failure.details()).partition(_LAST_ERROR)[2]
        return ""
