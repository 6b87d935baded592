"""Does for the `lengthwise` program what needs Python. server/cli/python_helper.h starts it.

The arguments are a task's name and a JSON object, in which paths are hexadecimal. A task that fails
writes one last line, which starts with `!` and says why.
"""

import importlib
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

from lengthwise.exporter.errors import ExportError
from lengthwise.tables import delimited
from lengthwise.tables.choice import TableError, Wanted


def export(source: str, device: str) -> None:
    """Writes the model folder's path."""
    from lengthwise.local import cache

    # Unwinding stops the exporter too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        folder = cache.exported(_path(source), {"device": device})
    except ExportError as error:
        advice = " Those flags are for lengthwise-export, whose folder can then be named here."
        raise ExportError(f"{error}{advice if ' --' in str(error) else ''}") from None
    sys.stdout.buffer.write(os.fsencode(folder))


def read_table(file: str, **columns: Any) -> None:
    """Writes each row as JSON, on the line of its own number. A bad row's line starts with `?`."""
    path = Path(_path(file))
    reader = _parquet() if path.suffix.lower() == ".parquet" else delimited
    written = 0
    try:
        for line, item in reader.records(path, Wanted(**columns)):
            text = f"?{item}" if isinstance(item, str) else json.dumps(item, default=str)
            sys.stdout.write("\n" * (line - written - 1) + text + "\n")
            written = line
    except TableError as error:
        raise TableError(f"{path} {error}") from None


def write_parquet(rows: str, file: str, input: str) -> None:
    _parquet().write(*(Path(_path(each)) for each in (rows, file, input)))


def _parquet() -> Any:
    try:
        return importlib.import_module("lengthwise.tables.parquet")
    except ImportError as error:
        raise TableError(f"Parquet needs pyarrow: {error}. Run: pip install pyarrow") from None


def _path(hexadecimal: str) -> str:
    return os.fsdecode(bytes.fromhex(hexadecimal))


def main(task: str, arguments: str) -> int:
    tasks: dict[str, Any] = {
        "export": export,
        "read-table": read_table,
        "check-parquet": _parquet,
        "write-parquet": write_parquet,
    }
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        tasks[task](**json.loads(arguments))
    except (ExportError, TableError, OSError) as error:
        print("!" + " ".join(str(error).split()))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
