"""Compares batches through a package with the original module on each row alone."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lengthwise.exporter.annotation import BATCH, Annotation, Output, is_length
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.graph import formulas
from lengthwise.exporter.samples.rows import (
    NO_EXAMPLE,
    Batch,
    Example,
    collate,
    example_sizes,
    format_sizes,
    pack,
    random_rows,
    scaled,
    sizes_of,
)

Run = Callable[[Batch], Sequence[Tensor]]

# Lengths, for a model that starts at 1 and has no stride. Others get them shifted and stretched.
# The last has more rows than were traced, to show a limit that the compiler has put on them.
_BATCHES = ([1], [1, 1, 1], [9], [9, 9], [2, 37, 5, 1, 23, 12, 30], [9, 12] * 17)
_TYPICAL = 64
_SCALES = (1, 1e-2, 1e-5)


@dataclass(frozen=True)
class Case:
    """Rows that run as one batch, and for each the outputs that it gets alone."""

    lengths: Sequence[Mapping[str, int]]
    rows: Sequence[Batch]
    expected: Sequence[Sequence[Tensor]]

    @property
    def is_mixed(self) -> bool:
        return any(sizes != self.lengths[0] for sizes in self.lengths)

    def alone(self) -> list["Case"]:
        each = zip(self.lengths, self.rows, self.expected, strict=True)
        return [Case([sizes], [row], [expected]) for sizes, row, expected in each]


@dataclass(frozen=True)
class Difference:
    """The worst of a comparison."""

    error: float
    output: str
    case: Case
    row: int

    def __str__(self) -> str:
        sizes = format_sizes(self.case.lengths[self.row])
        subject = f"a row with {sizes}" if sizes else "a row"
        company = f"in a batch of {len(self.case.rows)}" if len(self.case.rows) > 1 else "alone"
        return f"output '{self.output}' of {subject}, {company}, is off by {self.error:.1e}"


def relative_error(actual: Tensor, expected: Tensor, least_scale: float = 0.0) -> float:
    """The worst element's error over the largest finite magnitude that was expected.

    Another shape is an infinite error, and so is a NaN or an infinity that only one side has.
    """
    if actual.shape != expected.shape:
        return math.inf
    if expected.is_complex():
        actual, expected = torch.view_as_real(actual), torch.view_as_real(expected)
    actual, expected = actual.cpu().double(), expected.cpu().double()
    differs = (actual != expected) & ~(actual.isnan() & expected.isnan())
    if not differs.any():
        return 0.0
    scale = expected.nan_to_num(0.0, 0.0, 0.0).abs().max().clamp(min=least_scale)
    error = float((actual - expected)[differs].abs().max() / scale)
    return math.inf if math.isnan(error) else error


def batch_sizes(annotation: Annotation, example: Example) -> list[list[dict[str, int]]]:
    """The batches at which padded or compiled code tends to go wrong, cheapest first."""
    typical = example_sizes(annotation, example)

    def size(label: str, step: int) -> int:
        limits, stretch = annotation.lengths[label], (typical.get(label, 0) // _TYPICAL) | 1
        return limits.nearest(limits.shortest + (step - 1) * max(stretch, limits.multiple_of or 1))

    def rows(steps: Sequence[int]) -> list[dict[str, int]]:
        # Each length has its longest in another row.
        return [
            {label: size(label, steps[(row + 2 * k) % len(steps)]) for k, label in labels}
            for row in range(len(steps))
        ]

    labels = list(enumerate(annotation.lengths))
    [middle], [short] = rows([16]), rows([3])
    one_less = {
        label: ends.nearest(middle[label] - (ends.multiple_of or 1))
        for label, ends in annotation.lengths.items()
    }
    longest = {label: limits.max for label, limits in annotation.lengths.items()}
    return [*map(rows, _BATCHES), [middle, one_less], [longest, short]]


def reference_cases(
    run: Run,
    annotation: Annotation,
    device: str,
    example: Example = NO_EXAMPLE,
    batches: Sequence[Sequence[Mapping[str, int]]] | None = None,
) -> list[Case]:
    """Runs the module eagerly on each row alone."""
    return [
        case_of(run, annotation, random_rows(annotation, wanted, device, example))
        for wanted in (batch_sizes(annotation, example) if batches is None else batches)
    ]


def case_of(run: Run, annotation: Annotation, rows: Sequence[Batch]) -> Case:
    """The same for rows that are given."""
    lengths = [sizes_of(annotation, row) for row in rows]
    expected = []
    for row, own in zip(rows, lengths, strict=True):
        problem = f"the module fails on one row with {format_sizes(own) or 'these shapes'}"
        fixes = "Narrow `lengths`, or the input's `range`.", "Lower --max-length."
        with torch.no_grad(), explained(problem, *fixes):
            outputs = run(tuple(tensor.clone() for tensor in collate(annotation, [row])))
        expected += split(annotation, outputs, [own], cut=False)
    return Case(lengths, rows, expected)


def lone_answers(run: Run, annotation: Annotation, rows: Sequence[Batch]) -> list[list[Tensor]]:
    """Each row's outputs, when it is a batch by itself."""
    answers = []
    for row in rows:
        with torch.no_grad():
            results = run(tuple(tensor.clone() for tensor in collate(annotation, [row])))
        answers += split(annotation, results, [sizes_of(annotation, row)])
    return answers


def against_itself(run: Run, annotation: Annotation, cases: Sequence[Case]) -> list[Case]:
    """The same batches, which are now to give what `run` gives each row alone."""
    return [replace(case, expected=lone_answers(run, annotation, case.rows)) for case in cases]


def at_several_scales(run: Run, annotation: Annotation, cases: Sequence[Case]) -> list[Case]:
    """One more case, in which a loud row could drown quiet ones. None if rows run alone.

    Rounding can be large in a quiet row, so each is to give what it gives among copies of itself.
    """
    equal = [case for case in cases if len(case.rows) > 1 and not case.is_mixed]
    if not equal or not any(x.is_floating_point() for x in equal[-1].rows[0]):
        return []
    lengths = [equal[-1].lengths[0]] * len(_SCALES)
    rows = [scaled(annotation, equal[-1].rows[0], factor) for factor in _SCALES]
    expected = []
    for place, row in enumerate(rows):
        with torch.no_grad():
            results = run(collate(annotation, [row] * len(rows)))
        expected.append(split(annotation, results, lengths)[place])
    return [Case(lengths, rows, expected)]


def compare(run: Run, annotation: Annotation, cases: Sequence[Case], limit: float) -> Difference:
    """The worst difference, or the worst of the first case that has one above `limit`."""
    differences = []
    scales = [_shared_scale(cases, index) for index in range(len(annotation.outputs))]
    for case, results in _runs(run, annotation, cases):
        actual = split(annotation, results, case.lengths)
        for index, output in enumerate(annotation.outputs):
            pairs = [(a[index], e[index]) for a, e in zip(actual, case.expected, strict=True)]
            errors = enumerate(_errors(pairs, scales[index]))
            differences += [Difference(error, output.name, case, row) for row, error in errors]
        if any(difference.error > limit for difference in differences):
            break
    return max(differences, key=lambda difference: difference.error)


def verify(run: Run, annotation: Annotation, cases: Sequence[Case], tolerance: float) -> float:
    """Returns the worst relative error, or raises ExportError if it is above `tolerance`."""
    worst = compare(
        run, annotation, [*cases, *at_several_scales(run, annotation, cases)], tolerance
    )
    if worst.error > tolerance:
        advice = ", so nothing was written. If you chose a smaller dtype, try float32."
        raise ExportError(
            f"the export differs from the original model: {worst}, above the limit of "
            f"{tolerance:.0e}",
            f"{advice} If that row is very short, raise the length's `min`.",
            command_fix=advice,
        )
    return worst.error


def split(
    annotation: Annotation,
    results: Sequence[Tensor],
    lengths: Sequence[Mapping[str, int]],
    cut: bool = True,
) -> list[list[Tensor]]:
    """Each row's outputs, without the batch axis, and cut to its lengths as the server cuts them.

    Without `cut`, only lengths that are read from an output apply, so a wrong formula will show.
    """
    if annotation.layout == "packed":
        results = [
            _unpacked(*pair, lengths) for pair in zip(annotation.outputs, results, strict=True)
        ]
    rows = []
    for row, given in enumerate(lengths):
        sizes = dict(given)
        for label, length in annotation.output_lengths.items():
            if length.formula is not None:
                sizes[label] = formulas.evaluate(length.formula, sizes)
        pairs = zip(annotation.outputs, results, strict=True)
        items = {out.name: _item(out, result, row, len(lengths), sizes) for out, result in pairs}
        sizes = sizes if cut else {}
        for label, length in annotation.output_lengths.items():
            if length.from_output is not None:
                sizes[label] = int(items[length.from_output])
        rows.append([_cut(output, items[output.name], sizes) for output in annotation.outputs])
    return rows


def _unpacked(output: Output, result: Tensor, lengths: Sequence[Mapping[str, int]]) -> Tensor:
    """As a padded batch would have given it, without any spare rows or cells."""
    label = next(filter(is_length, output.shape), None)
    if label is None:
        return result[(*[slice(None)] * output.shape.index(BATCH), slice(len(lengths)))]
    counts = [sizes[str(label)] for sizes in lengths]
    return pad_sequence(list(result[: sum(counts)].split(counts)), batch_first=True)


def _item(output: Output, result: Tensor, row: int, count: int, sizes: Mapping[str, int]) -> Tensor:
    if result.dim() != len(output.shape) and count == 1:
        # A bare squeeze() also drops a batch or a length of 1.
        axes = [axis for axis in output.shape if axis != BATCH]
        return result.reshape([a if isinstance(a, int) else sizes.get(a, -1) for a in axes])
    axis = output.shape.index(BATCH)
    is_whole = result.dim() == len(output.shape) and result.shape[axis] == count
    return result.select(axis, row) if is_whole else result.new_empty(0)


def _cut(output: Output, item: Tensor, sizes: Mapping[str, int]) -> Tensor:
    axes = [axis for axis in output.shape if axis != BATCH][: item.dim()]
    return item[tuple(slice(sizes.get(str(axis)) if is_length(axis) else None) for axis in axes)]


def _runs(
    run: Run, annotation: Annotation, cases: Sequence[Case]
) -> Iterator[tuple[Case, Sequence[Tensor]]]:
    """Each case as it is, and again with the spare rows and cells that its annotation allows."""
    for case in cases:
        with torch.no_grad():
            results = run(tuple(tensor.clone() for tensor in collate(annotation, case.rows)))
        yield case, results
        if annotation.batching.spare_rows:
            for cells in (0, 11):
                with torch.no_grad():
                    results = run(pack(annotation, case.rows, spare_rows=3, spare_cells=cells))
                yield case, results


def _shared_scale(cases: Sequence[Case], index: int) -> float:
    """For an output of one number, which may be near 0 by chance and make rounding look large."""
    outputs = [expected[index] for case in cases for expected in case.expected]
    scores = [
        output.double().nan_to_num(0.0, 0.0, 0.0) for output in outputs if output.numel() == 1
    ]
    return max((abs(float(score)) for score in scores), default=0.0)


def _errors(pairs: Sequence[tuple[Tensor, Tensor]], scale: float) -> list[float]:
    """For each row. An integer is right or wrong, so there it is the share that is wrong."""
    if any(e.is_floating_point() or a.shape != e.shape for a, e in pairs):
        return [relative_error(a, e, scale if e.numel() == 1 else 0.0) for a, e in pairs]
    cells = max(1, sum(expected.numel() for _, expected in pairs))
    return [int((actual.cpu() != expected.cpu()).sum()) / cells for actual, expected in pairs]
