"""Makes a folder's module anew from its saved program, with no model source.

For a CPU that gives a graph, and so migrates a folder of format 1. For a GPU it gives a package.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass
from torch.fx import Graph

from lengthwise.exporter.annotation import Annotation
from lengthwise.exporter.checking import precision
from lengthwise.exporter.checking.original import Original, allowed
from lengthwise.exporter.device import as_served
from lengthwise.exporter.errors import ExportError, explained
from lengthwise.exporter.packaging import folder, graph_file, reference, saved_program
from lengthwise.exporter.packaging.hardware import Hardware, hardware_of
from lengthwise.exporter.packaging.settings_file import SettingsFile
from lengthwise.exporter.passes.quantizing import Smoothing, int8_weights, layers_of, quantized
from lengthwise.exporter.progress import note, step
from lengthwise.exporter.samples import check
from lengthwise.exporter.target import Target
from lengthwise.exporter.tracing.trace import uncompiled


@dataclass(frozen=True)
class _Saved:
    """A folder's program on the target's device, and what it must reproduce."""

    program: ExportedProgram
    record: Mapping[str, Any]
    annotation: Annotation
    target: Target
    references: list[check.Case]
    original: Original
    cases: list[check.Case]

    def verify(self, run: check.Run, annotation: Annotation) -> float:
        is_lossy = self.target.dtype == "int8"
        more = self.original.cases_for_guards(self.program, annotation, self.cases)
        cases = [*self.cases, *allowed(more, self.record["mixing"])]
        cases = check.against_itself(run, annotation, cases) if is_lossy else cases
        return max(
            check.verify(run, annotation, self.references, self.target.tolerance),
            check.verify(run, annotation, cases, self.target.check_limit),
        )


def recompile(home: Path, device: str | None, *, native: bool) -> tuple[Path, float]:
    """Returns the new module and its worst error. On failure the folder is unchanged."""
    for name in (folder.ANNOTATION_FILE, folder.PROGRAM_FILE, folder.REFERENCE_FILE):
        if not (home / name).is_file():
            raise ExportError(
                f"{home} has no {name}. Name a folder that an export wrote, with its program."
            )
    settings = SettingsFile(home)
    with step("Loading the saved program"):
        saved = _load(home, device, native=native)
    kinds = {name: hardware_of(home / name) for name in settings.modules}
    with folder.staged(home) as staging, as_served(saved.target):
        make = _make_graph if saved.target.device == "cpu" else _make_package
        name, error = make(saved, staging, settings, kinds)
        settings.write(staging)
    if folder.PACKAGE_FILE in kinds and folder.PACKAGE_FILE not in settings.modules:
        (home / folder.PACKAGE_FILE).unlink(missing_ok=True)
    return home / name, error


def runnable_module(home: Path, device: str | None) -> Path | None:
    """One that needs no recompile here. A graph does if its program could give a GPU a package."""
    modules = [home / name for name in SettingsFile(home).modules]
    fitting = [m for m in modules if (kind := hardware_of(m)) and kind.fits(device or "cpu")]
    can_tune = device not in (None, "cpu") and (home / folder.PROGRAM_FILE).is_file()
    graphs = [m for m in modules if m.name == folder.GRAPH_FILE and m.is_file() and not can_tune]
    return next(iter([*fitting, *graphs]), None)


def _load(home: Path, device: str | None, *, native: bool) -> _Saved:
    program, record = saved_program.load(home / folder.PROGRAM_FILE)
    annotation, traced = Annotation.from_dict(record["annotation"]), Target(**record["target"])
    target = replace(traced, device=device or traced.device, native=native)
    program = _moved(program, annotation, traced, target)
    path = home / folder.REFERENCE_FILE
    with explained(f"cannot use {path}", saved_program.EXPORT_AGAIN), as_served(target):
        rows = reference.read_references(path, annotation, target.device)
        example = reference.example_of(annotation, rows[-1].rows[0])
        original = Original(uncompiled(program), annotation, example, target.device)
        cases = original.usual_cases()
    return _Saved(
        program, record, annotation, target, rows, original, allowed(cases, record["mixing"])
    )


def _make_graph(
    saved: _Saved, home: Path, settings: SettingsFile, kinds: Mapping[str, Hardware | None]
) -> tuple[str, float]:
    """It takes the place of the packages for a CPU, and of the settings that were for one alone."""
    old, target = saved.annotation, saved.target
    new = precision.with_tolerances(old, target)
    if old.layout == "packed":
        new = replace(new, batching=replace(new.batching, max_elements=None, spare_rows=True))
    graph = graph_file.lower(saved.program, new, saved.cases[-1], target)
    if target.dtype == "int8":
        graph = _in_int8(graph, saved.record["recipe"])
    run, trouble = graph_file.write(graph, home, target, new, saved.cases)
    if trouble:
        note(trouble)
    with (
        step("Checking against the saved program"),
        explained("the graph does not run", graph_file.VERSIONS_FIX),
    ):
        error, tolerance = saved.verify(run, new), None
        if target.dtype in precision.SIXTEEN_BITS:
            tolerance = precision.tolerance_on_cpu(run, new, saved.cases, target)
    graph_file.annotate(home, new, tolerance)
    for_gpus = [name for name, kind in kinds.items() if kind and kind.gpu_capability]
    settings.update_unedited(old.keys([folder.PACKAGE_FILE]), new.keys([folder.GRAPH_FILE]))
    settings.modules = [*for_gpus, folder.GRAPH_FILE]
    return folder.GRAPH_FILE, error


def _in_int8(graph: Graph, recipe: Mapping[str, Any]) -> Graph:
    """A program of format 1 is in float32, with the smoothing of each int8 layer in its record."""
    chosen = [layer for layer in layers_of(graph) if layer.name in recipe]
    weights = {
        x.name: int8_weights(x, Smoothing(*map(torch.tensor, recipe[x.name]))) for x in chosen
    }
    return quantized(graph, weights)


def _make_package(
    saved: _Saved, home: Path, settings: SettingsFile, kinds: Mapping[str, Hardware | None]
) -> tuple[str, float]:
    """It replaces one for the same hardware, and otherwise joins the folder's list."""
    from lengthwise.exporter.packaging import compiler

    package = home / folder.PACKAGE_FILE
    error, _ = compiler.build(
        saved.program, package, saved.target, lambda run: saved.verify(run, saved.annotation)
    )
    name, settings.modules = place(hardware_of(package), kinds)
    package.rename(home / name)
    return name, error


def place(new: Hardware | None, listed: Mapping[str, Hardware | None]) -> tuple[str, list[str]]:
    """The new package's file name, and the new list: the server takes the first that fits.

    None stands for a file that is missing or is not a package.
    """
    assert new is not None
    default = folder.PACKAGE_FILE
    free = default if default in listed and listed[default] is None else f"model-{new.name}.pt2"
    name = next((name for name, hardware in listed.items() if hardware == new), free)
    kinds = {**listed, name: new}
    return name, sorted(
        kinds, key=lambda n: kind.rank if (kind := kinds[n]) else (-1,), reverse=True
    )


def _moved(
    program: ExportedProgram, annotation: Annotation, saved: Target, target: Target
) -> ExportedProgram:
    target.require_device()
    is_packed = annotation.layout == "packed"
    if is_packed and target.device != "cpu" and (saved.device == "cpu" or not target.has_ampere()):
        raise ExportError(
            "this model is packed, and a package for it must be exported for a GPU of compute "
            f"capability 8.0 or later. Export it again with --device {target.device}, or run "
            "--recompile with --device cpu for a graph, which any device runs."
        )
    return program if target.device == saved.device else move_to_device_pass(program, target.device)
