"""Chooses among alternatives by timing them on the GPU that the export runs on."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from statistics import geometric_mean, median

import torch

from lengthwise.exporter.passes.cuda.choices import Alternative, Choice, plain
from lengthwise.exporter.progress import note

Timer = Callable[[Callable[[], object]], float]

_RUNS_IN_GRAPH = 20
_REPLAYS = 9


def replay_milliseconds(work: Callable[[], object]) -> float:
    """In a CUDA graph, as the server runs it, where a launch costs the host nothing."""
    work()  # Compiles and loads its kernels, which a capture must not.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(_RUNS_IN_GRAPH):
            work()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(_REPLAYS + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    marks[-1].synchronize()
    times: list[float] = [start.elapsed_time(end) for start, end in pairwise(marks)]
    return median(times) / _RUNS_IN_GRAPH


class Tuner:
    """Times each subject once.

    Attributes:
        notes: For each subject, what was chosen and how the others fared. They are also printed.
        departed: Whether any choice is not PyTorch's own.
    """

    def __init__(self, timer: Timer = replay_milliseconds) -> None:
        self.notes: list[str] = []
        self.departed = False
        self._timer = timer
        self._fastest: dict[str, int] = {}

    def choose(self, choice: Choice) -> Alternative:
        if choice.subject not in self._fastest:
            self._fastest[choice.subject] = self._race(choice)
        chosen = choice.alternatives[self._fastest[choice.subject]]
        self.departed |= chosen is not plain(choice)
        return chosen

    @torch.no_grad()
    def _race(self, choice: Choice) -> int:
        """By the geometric mean over the workloads, so that the largest does not decide alone."""
        workloads, times, results = choice.workloads(), [], []
        for alternative in choice.alternatives:
            try:
                each = [self._timer(partial(alternative.run, *given)) for given in workloads]
            except Exception as error:
                # A tile may need more shared memory than this GPU has.
                times.append(math.inf)
                cause = str(error).strip().partition("\n")[0]
                results.append(f"{alternative.name} fails: {cause}")
            else:
                times.append(geometric_mean(each))
                figures = "/".join(f"{1e3 * milliseconds:.1f}" for milliseconds in each)
                results.append(f"{alternative.name} {figures} µs")
        fastest = times.index(min(times)) if min(times) < math.inf else -1
        name = choice.alternatives[fastest].name
        self.notes.append(f"{choice.subject} runs {name} ({'; '.join(results)})")
        note(self.notes[-1])
        return fastest
