"""The comparison of servers, from the names of contenders to its figures."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from comparison import machine
from comparison.contender import Contender, Remarks, UnavailableError
from comparison.progress import say
from comparison.served import infinity, llama, offline, ours, triton
from comparison.served.method import Result
from comparison.served.traffic import Traffic
from comparison.subject import Subject
from lengthwise.exporter.errors import ExportError

PEERS: dict[str, Callable[[Subject], Contender]] = {
    "triton": partial(triton.contender, bucketed=False),
    "triton-buckets": partial(triton.contender, bucketed=True),
    "infinity": infinity.contender,
    "llama.cpp": llama.contender,
    "offline": offline.contender,
}
CONTENDERS: dict[str, Callable[[Subject], Contender]] = {
    **{name: partial(ours.contender, name) for name in ours.POLICIES},
    "text": ours.text_contender,
    **PEERS,
}


def prepare(names: Sequence[str], subject: Subject, remarks: Remarks) -> dict[str, Contender]:
    contenders = {}
    for name in names:
        say(f"Preparing {name}")
        try:
            contenders[name] = CONTENDERS[name](subject)
        except UnavailableError as error:
            remarks.notes.append(f"{name} was not measured: {error}")
        except ExportError as error:
            remarks.failures.append(f"{name} was not measured: {error}")
    return contenders


def tokenizing_notes(
    contenders: Mapping[str, Contender],
    results: Mapping[str, Result],
    subject: Subject,
    traffic: Traffic,
) -> list[str]:
    """What it costs those that take text to tokenize it, which the others are spared."""
    tokenizing = [result for name, result in results.items() if contenders[name].tokenizes]
    seconds = subject.tokenizing_seconds(traffic.requests(500)) if tokenizing else 0
    return [
        f"{result.title} also tokenizes. In Python that takes {1e3 * seconds:.2f} ms a request, "
        f"or {seconds * result.peak / machine.cores():.1%} of the cores at its peak."
        for result in tokenizing
    ]
