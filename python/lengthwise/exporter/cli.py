"""The `lengthwise-export` command."""

import argparse
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from lengthwise import __version__
from lengthwise.exporter.api import require_libraries
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.packaging import folder
from lengthwise.exporter.progress import step
from lengthwise.exporter.sources.huggingface.catalog import POOLINGS, TASKS, detect_task
from lengthwise.exporter.summary import summary
from lengthwise.exporter.target import TOLERANCES, Target, require_int8_options

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    # Unwinding on SIGTERM too removes the half-written files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not arguments.debug:
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        if arguments.recompile:
            print(_recompile(arguments.recompile, arguments.device, native=arguments.native))
        else:
            print(_export(arguments))
    except (ExportError, OSError) as error:
        if arguments.debug:
            raise
        print(f"lengthwise-export: {_describe(error)}", file=sys.stderr)
        return error.exit_status if isinstance(error, ExportError) else 1
    except KeyboardInterrupt:
        print("lengthwise-export: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 0


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    arguments = parser.parse_args(argv)
    if arguments.recompile:
        free = ("recompile", "device", "native", "debug")
        if any(
            value not in (None, False) for key, value in vars(arguments).items() if key not in free
        ):
            parser.error("--recompile takes only --device and --native: the rest is in the folder")
    elif arguments.dir is None:
        parser.error("give SOURCE and DIR, or --recompile DIR")
    for flag, size in ("max-length", arguments.max_length), ("multiple-of", arguments.multiple_of):
        if size is not None and size < 1:
            parser.error(f"--{flag} must be at least 1, got {size}")
    try:
        require_int8_options(arguments.dtype, arguments.samples, arguments.max_loss)
    except ExportError as error:
        parser.error(str(error))
    return arguments


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lengthwise-export",
        usage="%(prog)s [options] SOURCE DIR\n       %(prog)s [options] --recompile DIR",
        description="Makes a Hugging Face model into a model folder for `lengthwise serve`.",
        epilog="example: lengthwise-export sentence-transformers/all-MiniLM-L6-v2 models/minilm",
    )
    add = parser.add_argument
    add("source", nargs="?", metavar="SOURCE", help="a Hugging Face name or a local folder")
    add("dir", nargs="?", metavar="DIR", type=Path, help="the folder to write, named as the model")
    add("--task", choices=TASKS, metavar="TASK", help=f"{', '.join(TASKS)} (default: the model's)")
    add(
        "--max-length",
        type=int,
        metavar="N",
        help="the most tokens, samples or pixels a side; a longer text is cut there",
    )
    add("--multiple-of", type=int, metavar="N", help="take only lengths that are multiples of N")
    add(
        "--overflow",
        choices=("reject", "keep_head", "keep_tail", "windows"),
        help="what becomes of a longer input (default: text is cut where its library cuts it, and "
        "anything else is rejected)",
    )
    add("--no-resize", action="store_true", help="run images at the size that callers send")
    add(
        "--pooling",
        choices=POOLINGS,
        metavar="MODE",
        help=f"embed with a plain encoder: {', '.join(POOLINGS)}",
    )
    add("--revision", metavar="REV", help="a branch, tag or commit on the hub (default: main)")
    code = parser.add_mutually_exclusive_group().add_argument
    code("--trust-remote-code", action="store_true", help="run the code that comes with the model")
    code("--ignore-remote-code", action="store_true", help="use transformers' own classes instead")
    add(
        "--tokenizer",
        choices=("file", "library"),
        help="whom to follow if tokenizer.json and transformers make different tokens",
    )
    add(
        "--device",
        metavar="cpu|cuda[:N]",
        help="cuda adds a package tuned for that GPU (default: cpu, which runs anywhere)",
    )
    add("--dtype", choices=TOLERANCES, help="what to compute in (default: float32)")
    add(
        "--samples",
        type=Path,
        metavar="FILE",
        help="real inputs to measure int8 on: a text on each line, or requests in a .jsonl file "
        "(default: built-in texts)",
    )
    add(
        "--max-loss",
        type=float,
        metavar="X",
        help="the most that int8 may lose (default: 0.002 of cosine, or 0.02 of top labels)",
    )
    add(
        "--layout",
        choices=("padded", "packed"),
        help="packed rows need no padding (default: packed if the model and device allow it)",
    )
    add(
        "--no-program",
        action="store_true",
        help="for cuda: leave out program.pt2, which --recompile needs",
    )
    add(
        "--native",
        action="store_true",
        help="for cuda: let the package use instructions that other processors may lack",
    )
    add(
        "--recompile",
        metavar="DIR",
        type=Path,
        help="migrate an earlier release's folder, or compile its package for this GPU",
    )
    add(
        "--reuse",
        action="store_true",
        help="keep an export that is in DIR, and recompile it only if it cannot run here",
    )
    add("--debug", action="store_true", help="show warnings and tracebacks")
    add("--version", action="version", version=f"%(prog)s {__version__}")
    return parser


def _export(arguments: argparse.Namespace) -> str:
    target = Target(arguments.device or "cpu", arguments.dtype or "float32", arguments.native)
    folder.require_replaceable(arguments.dir)
    require_libraries(
        "torch", "transformers", "sentence_transformers", "PIL", "yaml", "safetensors"
    )
    target.require_device()
    if arguments.reuse and (arguments.dir / folder.ANNOTATION_FILE).is_file():
        return _reuse(arguments.dir, target)

    # PyTorch and transformers take seconds to import, so the cheap checks come first.
    with step(f"Loading {arguments.source}"):
        from lengthwise.exporter.sources.huggingface.files import ModelFiles

        files = ModelFiles(arguments.source, arguments.revision)
        task = arguments.task or detect_task(files, is_pooled=bool(arguments.pooling))

        from lengthwise.exporter.checking import planning
        from lengthwise.exporter.checking.int8.search import Request
        from lengthwise.exporter.packaging import pipeline
        from lengthwise.exporter.samples.calibration import rows_of
        from lengthwise.exporter.sources.huggingface.loading import load
        from lengthwise.exporter.sources.huggingface.samples import Samples
        from lengthwise.exporter.sources.huggingface.source import Source

        source = Source(
            files,
            task,
            longest=arguments.max_length,
            multiple_of=arguments.multiple_of,
            overflow=arguments.overflow,
            pooling=arguments.pooling,
            trust_remote_code=arguments.trust_remote_code,
            ignore_remote_code=arguments.ignore_remote_code,
            tokenizer=arguments.tokenizer,
            resizes=not arguments.no_resize,
        )
        samples = Samples(source, arguments.samples) if target.dtype == "int8" else None
        description = load(source)
    plan, request = planning.plan(description, target, arguments.layout), None
    if samples is not None:
        request = Request(
            rows_of(plan.annotation, samples.items(plan.annotation)), arguments.max_loss
        )
    report = pipeline.write(plan, arguments.dir, target, request, not arguments.no_program)
    return summary(report, target, arguments.source, task)


def _reuse(home: Path, target: Target) -> str:
    from lengthwise.exporter.packaging.recompile import runnable_module

    if module := runnable_module(home, target.device):
        return f"Kept {home}, whose {module.name} runs here."
    return _recompile(home, target.device, native=target.native)


def _recompile(home: Path, device: str | None, *, native: bool) -> str:
    require_libraries("torch", "yaml", "ruamel.yaml", "safetensors")
    if (home / folder.GRAPH_FILE).is_file() and not (home / folder.PROGRAM_FILE).exists():
        if package := next(home.glob("*.pt2"), None):
            raise ExportError(
                f"{home} has no {folder.PROGRAM_FILE} to compile. Export it again, or delete "
                f"{package.name}, and its graph will serve."
            )
        return f"Kept {home}, whose graph runs on any device and needs no compiling."

    from lengthwise.exporter.packaging.recompile import recompile

    module, error = recompile(home, device, native=native)
    return f"Wrote {module}. Worst error against the saved references and program: {error:.1e}"


def _describe(error: ExportError | OSError) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path, its permissions and the disk."
    return error.for_command if isinstance(error, ExportError) else str(error)
