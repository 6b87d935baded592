"""The comparison on one core, from the names of runtimes to its figures."""

from collections.abc import Sequence

from comparison import workloads
from comparison.contender import Remarks, UnavailableError
from comparison.effort import Effort
from comparison.per_core import arithmetic, method
from comparison.per_core.contender import PRECISIONS, Contender
from comparison.per_core.report import Comparison
from comparison.per_core.runtimes import NOTES, RUNTIMES, precisions_of
from comparison.progress import say
from comparison.subject import Subject
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.target import TOLERANCES


def prepare(
    names: Sequence[str], precisions: Sequence[str], subject: Subject, remarks: Remarks
) -> list[Contender]:
    """In order of precision, so that rivals take their turns close together."""
    contenders = []
    for precision in PRECISIONS:
        for name in (name for name in names if precision in precisions_of(name, precisions)):
            say(f"Preparing {name} in {precision}")
            try:
                contenders += RUNTIMES[name](subject, precision)
            except UnavailableError as error:
                remarks.notes.append(f"{name} in {precision} was not measured: {error}")
            except ExportError as error:
                remarks.failures.append(f"{name} in {precision} was not measured: {error}")
    return contenders


def compare(
    contenders: Sequence[Contender], subject: Subject, effort: Effort, remarks: Remarks
) -> Comparison | None:
    """None if no contender could be measured."""
    sizes = effort.scale(subject.model.sizes)
    plan = method.Method(
        trial=workloads.strata("text", sizes.lengths // 2, sizes.copies, subject.words),
        turn=workloads.strata("text", sizes.lengths, sizes.copies, subject.words),
        sentences=subject.sentences(sizes.checked),
        reference=subject.expected,
        tolerance=TOLERANCES["float32"],
        trial_passes=effort.trial_passes,
        rounds=sizes.core_rounds,
        measure_arithmetic=arithmetic.measure,
    )
    results, rates = method.measure(contenders, plan, remarks)
    if not results:
        return None
    remarks.notes += [note for title, note in NOTES.items() if title in {r.title for r in results}]
    limits = {r.precision: arithmetic.limit(rates, r.precision) for r in results}
    operations = subject.model.operations(map(len, plan.turn)) / len(plan.turn)
    return Comparison(results, limits, operations)
