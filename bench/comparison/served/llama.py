"""llama.cpp's server in float32, which takes text over HTTP and joins the rows of its slots."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from comparison import conversions, llama_server, machine, peers
from comparison.contender import Contender, Endpoint, Setting
from comparison.served.http_load import send_texts
from comparison.subject import Subject

_SLOTS = (1, 2, 4, 8)


def contender(subject: Subject) -> Contender:
    subject.require_trained_on_cpu()
    model = conversions.gguf(subject) / "F32.gguf"
    serve = partial(_serve, peers.environment("llama"), model, subject)
    settings = [Setting(f"{n} slot{'s' if n > 1 else ''}", partial(serve, n)) for n in _SLOTS]
    return Contender("llama.cpp", settings, tokenizes=True, approximates=True)


@contextmanager
def _serve(prefix: Path, model: Path, subject: Subject, slots: int) -> Iterator[Endpoint]:
    with llama_server.running(prefix, model, machine.cores(), slots) as port:
        yield lambda requests, load: send_texts(port, "model", subject.texts(requests), load)
