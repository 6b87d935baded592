"""Asks an export the questions that its library has answered, from raw input to final answer."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.samples import check
from lengthwise.exporter.samples.answers import Question
from lengthwise.exporter.samples.check import relative_error
from lengthwise.exporter.samples.rows import Example, example_sizes, row_of

# The server's processor may round the other way than this one.
_ROOM = 2


def ask(
    run: check.Run,
    annotation: Annotation,
    questions: Sequence[Question],
    device: str,
    tolerance: float,
    *,
    is_lossy: bool = False,
) -> list[dict[str, Any]]:
    """Returns the lines of answers.jsonl, or raises ExportError if an answer is not the library's.

    A package that `is_lossy`, as int8 is, has its own answers recorded.
    """
    lines = []
    for question in questions:
        if not all(_is_legal(annotation, item) for item in question.items):
            continue
        line, answer = dict(question.line or {}), question.answer
        if answer is not None:
            rows = [tuple(x.to(device) for x in row_of(annotation, i)) for i in question.items]
            outputs = [
                [x.cpu().float() for x in row] for row in check.lone_answers(run, annotation, rows)
            ]
            scale = answer.scale(outputs)
            values = answer.made_of(outputs, tolerance * scale)
            if not is_lossy:
                _require_agreement(question, values, answer.expected, scale, tolerance)
            within = _ROOM * tolerance * scale
            spelled = answer.spelled(values if is_lossy else answer.expected, outputs, within)
            line |= {} if spelled is None else {"answers": [spelled], "within": within}
        if question.line is not None:
            lines.append(line)
    return lines


def _is_legal(annotation: Annotation, item: Example) -> bool:
    sizes = example_sizes(annotation, item)
    return all(limits.nearest(sizes[x]) == sizes[x] for x, limits in annotation.lengths.items())


def _require_agreement(
    question: Question, values: Tensor, expected: Tensor, scale: float, tolerance: float
) -> None:
    error = relative_error(values, expected, scale)
    if error <= tolerance:
        return
    size = (
        f"off by {error:.1e}, above the limit of {tolerance:.0e}"
        if math.isfinite(error)
        else "of another size, or not finite"
    )
    raise ExportError(
        f"the export's answer to {question.subject} is not its library's: it is {size}. ",
        "If you chose a smaller dtype, try float32. Otherwise the library has a setting that the "
        "export cannot follow: save the model without it, or export the part that you need with "
        "lengthwise.export.",
    )
