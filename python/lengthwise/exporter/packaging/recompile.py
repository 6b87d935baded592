"""Compiles a folder's saved program for this machine and PyTorch, with no model source."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass

from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.checking.original import Original, allowed
from lengthwise.exporter.device import as_served
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.packaging import folder, pipeline, reference, saved_program
from lengthwise.exporter.packaging.hardware import Hardware, hardware_of
from lengthwise.exporter.passes.quantization import recipe as recipes
from lengthwise.exporter.progress import step
from lengthwise.exporter.samples import check
from lengthwise.exporter.target import Target
from lengthwise.exporter.tracing.trace import uncompiled


def recompile(home: Path, device: str | None, *, native: bool) -> tuple[Path, float]:
    """Returns the new package and its worst error. On failure the folder is unchanged.

    The package replaces one for the same hardware, and otherwise joins the folder's list.
    """
    for name in (folder.ANNOTATION_FILE, folder.PROGRAM_FILE, folder.REFERENCE_FILE):
        if not (home / name).is_file():
            raise ExportError(
                f"{home} has no {name}. Name a folder that an export wrote, with its program."
            )
    text = (home / folder.ANNOTATION_FILE).read_text(encoding="utf-8-sig")
    listed = _listed_modules(text, home)
    with step("Loading the saved program"):
        program, record = saved_program.load(home / folder.PROGRAM_FILE)
        annotation, saved = Annotation.from_dict(record["annotation"]), Target(**record["target"])
        target = replace(saved, device=device or saved.device, native=native)
        program = _moved(program, annotation, saved, target)
        with (
            explained(f"cannot use {home / folder.REFERENCE_FILE}", saved_program.EXPORT_AGAIN),
            as_served(target),
        ):
            rows = reference.read_references(
                home / folder.REFERENCE_FILE, annotation, target.device
            )
            example = reference.example_of(annotation, rows[-1].rows[0])
            original = Original(uncompiled(program), annotation, example, target.device)
            more = original.usual_cases()
    recipe = recipes.from_json(record.get("recipe", {}))

    def verify(run: check.Run) -> float:
        cases = [*more, *original.cases_after_compiling(program, annotation, more)]
        cases = allowed(cases, record["mixing"])
        cases = check.against_itself(run, annotation, cases) if recipe else cases
        return max(
            check.verify(run, annotation, rows, target.tolerance),
            check.verify(run, annotation, cases, target.check_limit),
        )

    with folder.staged(home) as staging, as_served(target):
        package = staging / folder.MODULE_FILE
        error, _ = pipeline.build(program, package, target, recipe, verify)
        kinds = {name: hardware_of(home / name) for name in listed}
        name, listed = place(hardware_of(package), kinds)
        package.rename(staging / name)
        (staging / folder.ANNOTATION_FILE).write_text(with_modules(text, listed), encoding="utf-8")
    return home / name, error


def fitting_package(home: Path, device: str) -> Path | None:
    """The first of the folder's packages that this machine can run on `device`."""
    text = (home / folder.ANNOTATION_FILE).read_text(encoding="utf-8-sig")
    packages = [home / name for name in _listed_modules(text, home)]
    return next((p for p in packages if (kind := hardware_of(p)) and kind.fits(device)), None)


def place(new: Hardware | None, listed: Mapping[str, Hardware | None]) -> tuple[str, list[str]]:
    """The new package's file name, and the new list: the server takes the first that fits.

    None stands for a file that is missing or is not a package.
    """
    assert new is not None
    default = folder.MODULE_FILE
    free = default if default in listed and listed[default] is None else f"model-{new.name}.pt2"
    name = next((name for name, hardware in listed.items() if hardware == new), free)
    kinds = {**listed, name: new}
    return name, sorted(
        kinds, key=lambda n: kind.rank if (kind := kinds[n]) else (-1,), reverse=True
    )


def with_modules(text: str, names: Sequence[str]) -> str:
    """model.yaml with another `module`, and the user's edits and comments as they were."""
    value = yaml.safe_dump(list(names), default_flow_style=True, width=1000).strip()
    key, old = _module_entry(text)
    # A list in block style reaches up to the next key, past any comments.
    last = old.value[-1] if isinstance(old, yaml.SequenceNode) and not old.flow_style else old
    value = value[1:-1] if len(names) == 1 else value
    return f"{text[: key.end_mark.index]}: {value}{text[last.end_mark.index :]}"


def _module_entry(text: str) -> Any:
    """The nodes of that key and of its value, which know their places in `text`."""
    root: Any = yaml.compose(text)
    return {key.value: (key, value) for key, value in root.value}["module"]


def _listed_modules(text: str, home: Path) -> list[str]:
    problem = f"cannot read `module` from {home / folder.ANNOTATION_FILE}"
    with explained(problem, "Name the package there, as in `module: model.pt2`."):
        listed = _module_entry(text)[1].value
        return [listed] if isinstance(listed, str) else [str(node.value) for node in listed]


def _moved(
    program: ExportedProgram, annotation: Annotation, saved: Target, target: Target
) -> ExportedProgram:
    target.require_device()
    if annotation.layout == "packed" and target.device != "cpu" and not target.has_ampere():
        raise ExportError(
            "this model is packed, which needs a GPU of compute capability 8.0 or later. Export it "
            "again from its source, with --layout padded."
        )
    if target.device == saved.device:
        return program
    if annotation.layout == "packed" and (saved.device == "cpu") != (target.device == "cpu"):
        raise ExportError(
            f"this model is packed, and batches for {saved.device} only. Export it "
            f"again with --device {target.device}, or with --layout padded to serve on both."
        )
    return move_to_device_pass(program, target.device)
