"""What `lengthwise-export` prints when it has finished."""

import shlex

from lengthwise.exporter.packaging import folder
from lengthwise.exporter.report import ExportReport
from lengthwise.exporter.sources.huggingface.catalog import TASKS, example_text
from lengthwise.exporter.target import Target

_WIDEST = 160
_MIXING = {
    "padded": "Inputs of any length share a batch.",
    "equal_lengths": "Only inputs of equal length share a batch: see the note above.",
    "alone": "Each input runs alone: see the note above.",
}


def summary(report: ExportReport, target: Target, source: str, task: str) -> str:
    home = report.folder
    megabytes = sum(file.stat().st_size for file in home.iterdir()) / 1e6
    annotation = (home / folder.ANNOTATION_FILE).read_text(encoding="utf-8")
    # A folder that is named by a number is a version of the model above it.
    model = (home.resolve().parent if home.resolve().name.isdecimal() else home.resolve()).name
    examples = shlex.quote(str(home / folder.EXAMPLES_FILE))
    masking = " The padding is masked inside the model." if report.masked else ""
    masking += f"\nIt cannot run packed: {report.why_padded}" if report.why_padded else ""
    device = "" if target.device == "cpu" else f" --device {target.device}"
    reference = "each row alone" if report.quantization else "the original model"
    return "\n".join(
        [
            f"Wrote {home} ({megabytes:.0f} MB, {target.dtype}). Its {folder.ANNOTATION_FILE}:\n",
            *(f"  {_shortened(line)}" for line in annotation.splitlines()),
            f"\n{_MIXING[report.mixing]}{masking}",
            *([str(report.quantization)] if report.quantization else []),
            f"Worst error against {reference}: {report.error:.1e} (limit {target.check_limit:.0e})",
            "Serve it with:\n",
            f"  lengthwise serve {shlex.quote(str(home))}{device}",
            "\nThen, from another terminal:\n",
            f"  head -n 1 {examples} | lengthwise-client infer --model {shlex.quote(model)}",
            f"  lengthwise-client bench --model {shlex.quote(model)}",
            "\nOr from Python:\n",
            "  import lengthwise",
            *(f"  {line}" for line in _item(annotation, source, task)),
            f"  print(lengthwise.Client(model={model!r}).infer(item{_options(annotation, task)}))",
        ]
    )


def _item(annotation: str, source: str, task: str) -> list[str]:
    """Lines of Python that make one item to send."""
    if "\n  tokenizer: " in annotation:
        return [f"item = {example_text(task)}"]
    # DistilBERT's tokenizer makes token types that its model does not take.
    options = "" if "name: token_type_ids" in annotation else ", return_token_type_ids=False"
    return [line.format(source=source, options=options) for line in TASKS[task]]


def _options(annotation: str, task: str) -> str:
    if task.startswith("speech"):
        return ', parameters={"sample_rate": rate}'
    has_answer = task.startswith("image") or (
        "\n  tokenizer: " in annotation and task != "next-token"
    )
    return ", answer=True" if has_answer else ""


def _shortened(line: str) -> str:
    """A classifier may have thousands of labels."""
    return line if len(line) <= _WIDEST else f"{line[:_WIDEST]} ..."
