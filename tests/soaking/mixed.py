"""Good, malformed, poisoned, cancelled and expiring requests, all at once."""

import json
import subprocess
import sys
import time
from pathlib import Path

from harness.paths import program
from harness.server import Server
from soaking.findings import Finding, level_memory
from soaking.memory import capped
from soaking.models import Neighbours, write_model

# A cancel or a deadline may lose its race with the answer.
_RIGHT_OUTCOMES = {
    "good OK",
    "malformed INVALID_ARGUMENT",
    "poisoned INTERNAL",
    "cancelled CANCELLED",
    "cancelled OK",
    "expiring DEADLINE_EXCEEDED",
    "expiring OK",
}
_SAMPLE_SECONDS = 0.25


def soak(scratch: Path, requests: int) -> list[Finding]:
    print(f"Sending {requests:,} mixed requests", file=sys.stderr)
    with capped(write_model(scratch / "neighbours", Neighbours())) as server:
        began = time.monotonic()
        outcomes, resident_mib = _send(server, requests)
        print(f"{time.monotonic() - began:.0f} s: {outcomes}", file=sys.stderr)
        metrics = server.metrics()
    once = outcomes.pop("answered once")
    wrong = sum(count for outcome, count in outcomes.items() if outcome not in _RIGHT_OUTCOMES)

    # A call that is abandoned in transit never reaches the server's counters.
    counted = metrics.sum("lengthwise_requests_total")
    abandoned = sum(
        outcomes.get(o, 0) for o in ("cancelled CANCELLED", "expiring DEADLINE_EXCEEDED")
    )
    queued = metrics.sum("lengthwise_queue_requests") + metrics.sum("lengthwise_queue_rows")
    status = server.process.returncode
    return [
        Finding("One answer for each", f"{once:,} of {requests:,}", once == requests),
        Finding(
            "The server counts each at most once",
            f"{counted:,.0f}, with {abandoned:,} abandoned",
            requests - abandoned <= counted <= requests,
        ),
        Finding("No wrong value or status", f"{wrong} wrong", wrong == 0),
        Finding("Gauges back at zero", f"{queued:.0f} queued", queued == 0),
        Finding("No call holds up the shutdown", f"exit status {status}", status == 0),
        level_memory("Memory level after warm-up", resident_mib),
    ]


def _send(server: Server, requests: int) -> tuple[dict[str, int], list[float]]:
    """The count of each outcome, and the server's resident memory over time."""
    command = [str(program("lengthwise-soak-traffic")), server.address, str(requests)]
    resident_mib = []
    with subprocess.Popen(command, stdout=subprocess.PIPE) as traffic:
        while traffic.poll() is None:
            time.sleep(_SAMPLE_SECONDS)
            resident_mib.append(server.memory_bytes() / 2**20)
        report, _ = traffic.communicate()
    if traffic.returncode != 0:
        raise RuntimeError(f"the traffic stopped early. The server's log:\n{server.log()}")
    return json.loads(report), resident_mib
