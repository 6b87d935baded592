"""The models that the benchmark runs, and how many requests a measurement of each takes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path


@dataclass(frozen=True)
class Sizes:
    """Counts and not times, so that every run sends the same requests."""

    # Requests whose answers are checked.
    checked: int
    # A turn on one core has this many lengths, and this many requests of each.
    lengths: int
    copies: int
    core_rounds: int
    # Requests in a served turn: at the peak, one at a time, and arriving at a given rate. The
    # last must take many times the p99 limit, or it would bear a rate that cannot last.
    peak: int
    lone: int
    trace: int
    served_rounds: int
    # A served turn that would last longer than this has fewer requests.
    longest_seconds: float


@dataclass(frozen=True)
class Model:
    """A BERT whose answer is the mean of its token vectors, at unit length."""

    title: str
    hub_name: str
    layers: int
    width: int
    heads: int
    p99_limit_ms: float
    sizes: Sizes

    def operations(self, lengths: Iterable[int]) -> int:
        """The multiplications and additions of the linear layers and of attention."""
        linear, attention = 12 * self.width**2, 2 * self.width
        return 2 * self.layers * sum(linear * n + attention * n**2 for n in lengths)

    def save_source(self, folder: Path) -> None:
        """Writes a sentence-transformers folder. Raises OSError if the hub is out of reach."""
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.sentence_transformer import modules

        # MiniLM's own limit would cut texts at 256 tokens, and so save a peer some work.
        encoder = modules.Transformer(self.hub_name, max_seq_length=512)
        stages = [encoder, modules.Pooling(self.width, "mean"), modules.Normalize()]
        SentenceTransformer(modules=stages, device="cpu").save(str(folder), create_model_card=False)

    def save_random_source(self, folder: Path) -> None:
        from harness.random_models import save_random_bert

        save_random_bert(folder, layers=self.layers, width=self.width, heads=self.heads)


MODELS = {
    "minilm": Model(
        "all-MiniLM-L6-v2",
        "sentence-transformers/all-MiniLM-L6-v2",
        layers=6,
        width=384,
        heads=12,
        p99_limit_ms=300,
        sizes=Sizes(
            checked=40,
            lengths=8,
            copies=8,
            core_rounds=6,
            peak=480,
            lone=101,
            trace=3000,
            served_rounds=2,
            longest_seconds=30,
        ),
    ),
    "bert-base": Model(
        "BERT-base",
        "google-bert/bert-base-uncased",
        layers=12,
        width=768,
        heads=12,
        p99_limit_ms=2400,
        sizes=Sizes(
            checked=12,
            lengths=4,
            copies=4,
            core_rounds=4,
            peak=120,
            lone=21,
            trace=1200,
            served_rounds=1,
            longest_seconds=80,
        ),
    ),
}

GPU_SIZES = replace(
    MODELS["minilm"].sizes, checked=1000, peak=60_000, lone=201, trace=60_000, longest_seconds=3
)
