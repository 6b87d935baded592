"""The model that an export must agree with, and the batches on which they are compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch.export import ExportedProgram

from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.report import Mixing
from lengthwise.exporter.samples import check
from lengthwise.exporter.samples.rows import Example
from lengthwise.exporter.tracing.breaches import unguarded_lengths
from lengthwise.exporter.tracing.trace import traced_sizes

Sizes = Mapping[str, int]


@dataclass(frozen=True)
class Original:
    run: check.Run
    # As `run` takes its inputs.
    annotation: Annotation
    example: Example
    device: str

    def usual_cases(self, awkward: Sequence[Sizes] = ()) -> list[check.Case]:
        """The longest comes last."""
        *cheap, longest = check.batch_sizes(self.annotation, self.example)
        return self._cases([*cheap, *self._around(awkward), longest])

    def cases_for_guards(
        self, program: ExportedProgram, annotation: Annotation, known: Sequence[check.Case]
    ) -> list[check.Case]:
        """Those that `program`'s guards call for, beyond the lone rows among `known`."""
        lone = [case.lengths[0].items() for case in known if len(case.rows) == 1]
        wanted = unguarded_lengths(program, annotation, self.example)
        new = [sizes for sizes in wanted if not any(sizes.items() <= seen for seen in lone)]
        return self._cases(self._around(new))

    def _around(self, awkward: Sequence[Sizes]) -> list[list[Sizes]]:
        """Each alone, and beside a row of the traced lengths."""
        sizes = traced_sizes(self.annotation, self.example)
        traced = {label: sizes[label] for label in self.annotation.lengths}
        return [batch for own in awkward for batch in ([own], [own, {**own, **traced}])]

    def _cases(self, batches: Sequence[Sequence[Sizes]]) -> list[check.Case]:
        return check.reference_cases(self.run, self.annotation, self.device, self.example, batches)


def allowed(cases: Sequence[check.Case], mixing: Mixing) -> list[check.Case]:
    """Row by row, unless any rows may share a batch."""
    return [*cases] if mixing == "padded" else [row for case in cases for row in case.alone()]
