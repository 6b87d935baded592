"""sentence-transformers' `encode`, which sorts all the texts first and has no server to pay for."""

import itertools
import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from comparison.contender import Contender, Endpoint, Load, Outcome, Request, Setting
from comparison.served.http_load import percentile
from comparison.subject import Subject

_BATCH_SIZES = (4, 8, 16)
_GPU_BATCH_SIZES = (64, 128, 256)
# Sorting a smaller set leaves unlike lengths in one batch.
_FEWEST_TEXTS = 500


def contender(subject: Subject) -> Contender:
    if subject.on_cpu:
        subject.require_trained_on_cpu()
    from sentence_transformers import SentenceTransformer

    precision = {"dtype": subject.dtype}
    model = SentenceTransformer(str(subject.source), device=subject.device, model_kwargs=precision)
    settings = [
        Setting(f"batches of {rows}", partial(_start, model, subject, rows))
        for rows in (_BATCH_SIZES if subject.on_cpu else _GPU_BATCH_SIZES)
    ]
    title = "sentence-transformers, offline"
    return Contender(title, settings, serves=False, tokenizes=True, fewest=_FEWEST_TEXTS)


def _start(model: Any, subject: Subject, rows: int) -> AbstractContextManager[Endpoint]:
    return nullcontext(partial(_encode, model, subject, rows))


def _encode(
    model: Any, subject: Subject, rows: int, requests: Sequence[Request], load: Load
) -> Outcome:
    """One call per text if one is in flight. Otherwise one call for all, which has no latency."""
    texts = list(itertools.islice(itertools.cycle(subject.texts(requests)), load.count))
    if load.in_flight > 1:
        start = time.perf_counter()
        answers = model.encode(texts, batch_size=rows)
        return Outcome(len(texts) / (time.perf_counter() - start), math.inf, math.inf, 0, answers)
    seconds = []
    for text in texts:
        start = time.perf_counter()
        model.encode(text)
        seconds.append(time.perf_counter() - start)
    p50, p99 = (1e3 * percentile(seconds, percent) for percent in (50, 99))
    return Outcome(len(texts) / sum(seconds), p50, p99)
