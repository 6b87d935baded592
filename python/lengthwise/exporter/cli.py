"""The `lengthwise-export` command."""

import argparse
import importlib.util
import logging
import os
import shlex
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from lengthwise import __version__
from lengthwise.exporter import folder
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.progress import step
from lengthwise.exporter.target import TOLERANCES, Target

_LIBRARIES = ("torch", "transformers", "yaml")
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    # Unwinding on SIGTERM too removes the half-written files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not arguments.debug:
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        target = Target(arguments.device, arguments.dtype)
        _export(arguments.source, arguments.dir, target, arguments.layout)
    except (ExportError, OSError) as error:
        if arguments.debug:
            raise
        print(f"lengthwise-export: {_describe(error)}", file=sys.stderr)
        return error.exit_status if isinstance(error, ExportError) else 1
    except KeyboardInterrupt:
        print("lengthwise-export: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lengthwise-export",
        description="Compiles a BERT-family sentence-transformers model into a model folder.",
        epilog="example: lengthwise-export sentence-transformers/all-MiniLM-L6-v2 models/minilm",
    )
    parser.add_argument("source", metavar="SOURCE", help="a Hugging Face name or a local folder")
    parser.add_argument(
        "dir", metavar="DIR", type=Path, help="the folder to write; its name is the model's name"
    )
    parser.add_argument(
        "--device", default="cpu", metavar="cpu|cuda[:N]", help="where it will run (default: cpu)"
    )
    parser.add_argument(
        "--dtype",
        default="float32",
        choices=TOLERANCES,
        help="precision of the weights; the output stays float32 (default: float32)",
    )
    parser.add_argument(
        "--layout",
        choices=("padded", "packed"),
        help="packed rows need no padding (default: packed if the model and device allow it)",
    )
    parser.add_argument("--debug", action="store_true", help="show warnings and tracebacks")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    return parser


def _export(source: str, destination: Path, target: Target, layout: str | None) -> None:
    folder.require_replaceable(destination)
    if missing := [name for name in _LIBRARIES if importlib.util.find_spec(name) is None]:
        raise ExportError(
            f"exporting needs {', '.join(missing)}. Install this package with its `export` extra."
        )
    target.require_device()

    # PyTorch and transformers take seconds to import, so the cheap checks come first.
    with step(f"Loading {source}"):
        from lengthwise.exporter.huggingface.files import ModelFiles

        files = ModelFiles(source)

        from lengthwise.exporter.huggingface.embedder import load_embedder
        from lengthwise.exporter.huggingface.packed import obstacle, pack_embedder
        from lengthwise.exporter.pipeline import export_module

        embedder, annotation = load_embedder(files)
    if layout == "packed" or (layout is None and obstacle(embedder, target) is None):
        packed, annotation = pack_embedder(embedder, annotation, target)
        error = export_module(packed, annotation, destination, target, original=embedder)
    else:
        error = export_module(embedder, annotation, destination, target)
    print(_summary(destination, target, error))


def _summary(destination: Path, target: Target, error: float) -> str:
    megabytes = (destination / folder.MODULE_FILE).stat().st_size / 1e6
    annotation = (destination / folder.ANNOTATION_FILE).read_text(encoding="utf-8")
    return "\n".join(
        [
            f"Wrote {destination / folder.MODULE_FILE} ({megabytes:.0f} MB, {target.device}, "
            f"{target.dtype}) and {folder.ANNOTATION_FILE}:\n",
            *(f"  {line}" for line in annotation.splitlines()),
            f"\nWorst error against the original model: {error:.1e} (limit {target.tolerance:.0e})",
            "Serve it with:\n",
            f"  lengthwise serve {shlex.quote(str(destination))} --device {target.device}",
            "\nThen, from another terminal:\n",
            f"  lengthwise-client bench --model {shlex.quote(destination.resolve().name)}",
        ]
    )


def _describe(error: ExportError | OSError) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path, its permissions and the disk."
    return str(error)
