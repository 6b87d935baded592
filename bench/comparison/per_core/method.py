"""Chooses each contender's best setting, checks its answers, then times all of them in rounds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import product

from comparison.contender import Remarks, Request, UnavailableError
from comparison.per_core import accuracy
from comparison.per_core.arithmetic import Rates
from comparison.per_core.batching import Batching
from comparison.per_core.contender import Contender, Runner, Variant
from comparison.progress import say
from comparison.rounds import in_turn, race


@dataclass(frozen=True)
class Method:
    # The requests of a trial of a setting, of a timed turn, and of the check.
    trial: Sequence[Request]
    turn: Sequence[Request]
    sentences: Sequence[Request]
    reference: accuracy.Reference
    tolerance: float
    trial_passes: int
    rounds: int
    measure_arithmetic: Callable[[], Rates]


@dataclass
class Result:
    title: str
    precision: str
    ours: bool
    setting: str
    # Requests per second: in each setting's trial, and in each round.
    trials: dict[str, float]
    accuracy: accuracy.Accuracy
    rates: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class _Setting:
    title: str
    run: Runner
    batching: Batching

    def rate(self, requests: Sequence[Request]) -> float:
        return len(requests) / self.run(self.batching(requests)).seconds


def measure(
    contenders: Sequence[Contender], method: Method, remarks: Remarks
) -> tuple[list[Result], list[Rates]]:
    """A contender that fails has no result, and `remarks` says why."""
    with ExitStack() as stack:
        runners: dict[Variant, Runner] = {}
        entered: list[tuple[Result, _Setting]] = []
        for contender in contenders:
            with _remarking(contender, remarks):
                for variant in contender.variants:
                    if variant not in runners:
                        runners[variant] = stack.enter_context(variant.start())
                entered.append(_enter(contender, runners, method))
        arithmetic = []
        for index in range(method.rounds):
            say(f"One core: round {index + 1} of {method.rounds}")
            for result, setting in in_turn([e for e in entered if len(e[0].rates) == index], index):
                with _remarking(result, remarks):
                    result.rates.append(setting.rate(method.turn))
                    arithmetic.append(method.measure_arithmetic())
    return [result for result, _ in entered if len(result.rates) == method.rounds], arithmetic


class _WrongAnswerError(RuntimeError):
    pass


@contextmanager
def _remarking(contender: Contender | Result, remarks: Remarks) -> Iterator[None]:
    name = f"{contender.title} in {contender.precision}"
    try:
        yield
    except _WrongAnswerError as error:
        remarks.failures.append(f"{name}: {error}")
    except UnavailableError as error:
        kept = remarks.failures if contender.ours else remarks.notes
        kept.append(f"{name} was not measured: {error}")


def _enter(
    contender: Contender, runners: dict[Variant, Runner], method: Method
) -> tuple[Result, _Setting]:
    settings = [
        _Setting(", ".join(filter(None, (v.title, batching.title))), runners[v], batching)
        for v, batching in product(contender.variants, contender.batchings)
    ]
    for variant in contender.variants:
        # Whatever a runtime puts off until its first call is not for a trial to pay.
        runners[variant]([[min(method.trial, key=len)]])
    rates = {}
    if len(settings) > 1:
        rates = race(settings, lambda setting: setting.rate(method.trial), method.trial_passes)
    best = max(rates, key=rates.__getitem__, default=settings[0])
    found = accuracy.measure(best.run, best.batching, method.sentences, method.reference)
    exact = contender.precision == "float32" and not contender.approximates
    if exact and found.error > method.tolerance:
        raise _WrongAnswerError(
            f"with {best.title}, answers are off by {found.error:.1e}, "
            f"above the limit of {method.tolerance:.0e}"
        )
    trials = {setting.title: rate for setting, rate in rates.items()}
    tried = "; ".join(f"{rate:,.1f} with {title}" for title, rate in trials.items())
    say(f"{contender.title} in {contender.precision}: {tried or best.title}")
    result = Result(contender.title, contender.precision, contender.ours, best.title, trials, found)
    return result, best
