"""A costly model and a cheap one, both kept busy on the same cores."""

import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.load import run_client
from harness.server import Server
from soaking.findings import Finding
from soaking.models import LONGEST, Heavy, write_model

_WIDTHS = {"costly": 2048, "cheap": 512}
_LEAST_SHARE = 0.4
_ROUNDS = 3


def share(scratch: Path, seconds: float) -> list[Finding]:
    models, requests = scratch / "sharing", scratch / "sharing.jsonl"
    models.mkdir()
    for name, width in _WIDTHS.items():
        write_model(models / name, Heavy(width))
    requests.write_text(json.dumps({"x": [1] * (LONGEST // 2)}) + "\n")

    kept: dict[str, list[float]] = {name: [] for name in _WIDTHS}
    with Server(models) as server, ThreadPoolExecutor() as pool:

        def rate(name: str) -> float:
            figures = run_client(
                server.address, name, requests=requests, concurrency=16, duration=seconds
            )
            return float(figures["requests_per_second"])

        for _ in range(_ROUNDS):
            alone = list(map(rate, _WIDTHS))
            together = pool.map(rate, _WIDTHS)
            for name, lone, shared in zip(_WIDTHS, alone, together, strict=True):
                kept[name].append(shared / lone)
    return [
        Finding(
            f"Sharing: the {name} model keeps at least {_LEAST_SHARE:.0%} of its rate",
            f"{statistics.mean(shares):.0%}",
            statistics.mean(shares) >= _LEAST_SHARE,
        )
        for name, shares in kept.items()
    ]
