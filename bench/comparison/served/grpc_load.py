"""Load for any server of the Open Inference Protocol, sent by `lengthwise-client`."""

import json
import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from comparison.contender import Load, Outcome, Request
from harness.load import read_embeddings, run_client


def plain_inputs(ids: Request) -> Mapping[str, object]:
    return {"input_ids": [list(ids)]}


@dataclass(frozen=True)
class GrpcEndpoint:
    address: str
    model: str
    # A request's tensors by name, each with a batch axis.
    inputs: Callable[[Request], Mapping[str, object]] = plain_inputs
    connections: int = 1

    def __call__(self, requests: Sequence[Request], load: Load) -> Outcome:
        with tempfile.TemporaryDirectory() as scratch:
            sent, replies = Path(scratch, "requests.jsonl"), Path(scratch, "replies.jsonl")
            sent.write_text("".join(json.dumps(self.inputs(ids)) + "\n" for ids in requests))
            flags: dict[str, str | float | Path] = {"requests": sent, "count": load.count}
            flags |= {"concurrency": load.in_flight} if load.rate is None else {"rate": load.rate}
            flags |= {"save_replies": replies} if load.keep_answers else {}
            figures = run_client(self.address, self.model, connections=self.connections, **flags)
            answers = None
            if load.keep_answers and not figures["errors"]:
                answers = read_embeddings(replies, len(requests)).reshape(len(requests), -1)
        p50, p99 = (figures[key] or math.inf for key in ("p50_ms", "p99_ms"))
        return Outcome(figures["requests_per_second"], p50, p99, figures["errors"], answers)
