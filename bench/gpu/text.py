"""Sends texts to OpenAI's route, one to a request, times them and checks the answers."""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from comparison import machine, workloads
from comparison.contender import Load, Outcome
from comparison.served.http_load import send_texts
from gpu.embedders import parse_arguments
from gpu.serving import CHECKED, on_gpu, require_right
from harness.eager import EagerEmbedder
from harness.load import worst_error
from harness.random_models import WORDS, word
from harness.table import format_table

# In flight, and how many to send.
LOADS = ((1, 500), (512, 60_000))
DISTINCT = 4096


def text_of(ids: list[int]) -> str:
    return " ".join(map(word, ids[1:-1]))


def answered(outcome: Outcome) -> Outcome:
    if outcome.errors:
        sys.exit(f"error: {outcome.errors} requests failed")
    return outcome


def main() -> None:
    embedder, folder = parse_arguments(__doc__)
    requests = workloads.requests("text", CHECKED, WORDS)
    texts = [text_of(ids) for ids in workloads.requests("text", DISTINCT, WORDS)]
    # One Python process cannot keep a GPU busy.
    most_senders = max(machine.cores() // 2, 1)
    table = [["In flight", "Requests/s", "p50 ms", "p99 ms"]]
    with on_gpu(folder) as server, ProcessPoolExecutor(most_senders, get_context("spawn")) as pool:
        send = partial(send_texts, int(server.http_address.rpartition(":")[2]), folder.name)
        checked = answered(send([*map(text_of, requests)], Load(CHECKED, 64, keep_answers=True)))
        # So that every process has started before the timing does.
        list(pool.map(partial(send, texts), [Load(DISTINCT, 8)] * most_senders))
        for in_flight, count in LOADS:
            senders = min(in_flight, most_senders)
            shares = [Load(count // senders, in_flight // senders)] * senders
            outcomes = [*map(answered, pool.map(partial(send, texts), shares))]
            rate = senders * min(outcome.requests_per_second for outcome in outcomes)
            p50, p99 = max(o.p50_ms for o in outcomes), max(o.p99_ms for o in outcomes)
            table.append([str(in_flight), f"{rate:,.0f}", f"{p50:.2f}", f"{p99:.2f}"])
    embed = EagerEmbedder(embedder.source, "cuda", embedder.pooling)
    assert checked.answers is not None
    error = worst_error(checked.answers, [embed(ids) for ids in requests])
    print(f"The worst error is {error:.1e}. Figures follow the slowest sender.\n")
    print(format_table(table))
    require_right(error)


if __name__ == "__main__":
    main()
