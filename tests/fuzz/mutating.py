"""Loads and runs wrong graphs on the real runtime. Any exception is fine.

    python tests/fuzz/mutating.py [--seed N] [--trials N] [SUBJECT...]

A subject is a model folder, whose graph and weights are damaged, or an ATen operator, which is
called with drawn arguments. `aten` stands for all that a graph may call. Each fault is a line:
a crash, a hang, a write to an argument, or a result that depends on what memory held before.
"""

import argparse
import copy
import ctypes
import json
import math
import mmap
import os
import random
import re
import resource
import signal
import sys
import tempfile
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from harness.graphs import Graph
from lengthwise.exporter.graph import runtime
from lengthwise.exporter.graph.calls import aten_operator
from lengthwise.exporter.graph.serializing import WEIGHTS_FILE, Serialized, bytes_of
from lengthwise.exporter.packaging import graph_file
from lengthwise.exporter.samples import rows

SECONDS_FOR_A_TRIAL = 20
SPARE_BYTES = 1 << 30
# Sizes in between would only be slow, and a graph may be slow.
HUGE = (2**40, 2**62, 2**63 - 1, -(2**40), -(2**63))
REALS = (0.0, 0.5, 1.0, 2.0, -1.5, 1e30, math.inf, -math.inf, math.nan)
TYPES = ("float32", "int64", "bool", "int32", "float64", "uint8", "int8", "bfloat16", "complex64")
TEXTS = [
    "sum",
    "mean",
    "prod",
    "amax",
    "add",
    "multiply",
    "constant",
    "reflect",
    "replicate",
    "circular",
    "floor",
    "trunc",
    "none",
    "tanh",
    "left",
    "right",
    "linear",
    "lower",
    "L",
    "U",
    "fro",
    "nuc",
    "reduced",
    "complete",
    "r",
    "ortho",
    "gels",
    "gelsd",
    "ij,jk->ik",
    "ii",
    "...i,i",
    "silu",
    "gru",
    "rms",
    "max",
]

_CUBES, _IDS = torch.ones(2, 2, 3, 3, 3), torch.tensor([0, 1, 1])
_WINDOW = {"kernel_size": [2, 2], "dilation": [1, 1], "padding": [0, 0], "stride": [1, 1]}
# Arguments that fit together, for the operators where drawn ones never would.
FITTING: dict[str, dict[str, Any]] = {
    "embedding_bag": {"weight": torch.eye(3), "indices": _IDS, "offsets": _IDS[:2]},
    "affine_grid_generator": {"theta": torch.ones(2, 2, 3), "size": [2, 1, 3, 3]},
    "col2im": {"self": torch.ones(2, 4, 4), "output_size": [3, 3], **_WINDOW},
    "grid_sampler_3d": {"input": _CUBES, "grid": _CUBES / 2},
    "istft": {"self": torch.ones(3, 4, dtype=torch.complex64), "n_fft": 4},
    "linalg_cross": {"self": _CUBES, "other": _CUBES},
    "linalg_lu_solve": {"LU": torch.eye(3), "pivots": (_IDS + 1).int(), "B": torch.eye(3)},
    "_int_mm": {"self": torch.eye(3).char(), "mat2": torch.eye(3).char()},
    "_trilinear": {
        **dict.fromkeys(("i1", "i2", "i3"), torch.eye(3)),
        **{"expand1": [0], "expand2": [1], "expand3": [2], "sumdim": [1]},
    },
}

# Notes what is about to be tried, for the report if this process dies of it.
Note = Callable[[str], None]


def integer(rng: random.Random) -> int:
    return rng.choice(HUGE if rng.random() < 0.1 else (-2, -1, 0, 0, 1, 1, 1, 2, 2, 3, 4, 7))


def tensor(rng: random.Random, like: Tensor | None) -> Tensor:
    """Often it shares the rank, some sizes or the type of `like`."""
    shape = [rng.choice((0, 1, 1, 2, 2, 2, 2, 3, 4, 5)) for _ in range(rng.randrange(6))]
    dtype = getattr(torch, rng.choice(TYPES[:2] if rng.random() < 0.7 else TYPES))
    if like is not None and rng.random() < 0.75:
        shape = [size if rng.random() < 0.8 else rng.randrange(5) for size in like.shape]
        dtype = like.dtype if rng.random() < 0.7 else dtype
    count, whole = math.prod(shape), not (dtype.is_floating_point or dtype.is_complex)
    if whole:
        odd = (-1, -(2**31), 2**31 - 1, 10**8, *HUGE[1:])
        cells = [rng.randrange(2) for _ in range(count)]
    else:
        odd, cells = REALS, [rng.uniform(-1, 2) for _ in range(count)]
    for _ in range(rng.choice((0, 0, 1, 1, count)) if count else 0):
        cells[rng.randrange(count)] = rng.choice(odd)
    made = torch.tensor(cells, dtype=torch.int64 if whole else torch.float64).to(dtype).view(shape)
    if shape and count and rng.random() < 0.3:
        overlapping = made.as_strided(shape, [1] * len(shape))
        spread = torch.stack([made, made], -1)[..., 0]
        return rng.choice((made[:1].expand(shape), made.transpose(0, -1), overlapping, spread))
    return made


def argument(rng: random.Random, kind: Any, like: Tensor | None) -> Any:
    """For a type in an operator's schema."""
    if isinstance(kind, torch.OptionalType):
        return None if rng.random() < 0.4 else argument(rng, kind.getElementType(), like)
    if isinstance(kind, torch.ListType):
        count = rng.choice((0, 1, 1, 2, 2, 2, 3, 3, 4, 6))
        return [argument(rng, kind.getElementType(), like) for _ in range(count)]
    makers: dict[str, Callable[[], Any]] = {
        "Tensor": lambda: tensor(rng, like),
        "int": lambda: integer(rng),
        "float": lambda: rng.choice(REALS),
        "number": lambda: rng.choice((integer(rng), rng.choice(REALS))),
        "bool": lambda: rng.random() < 0.5,
        "str": lambda: rng.choice(TEXTS),
        "ScalarType": lambda: rng.choice(TYPES),
        "MemoryFormat": lambda: rng.choice(("preserve_format", "channels_last")),
    }
    return makers[str(kind)]()


def varied(rng: random.Random, kind: Any, old: Any, like: Tensor | None) -> Any:
    if isinstance(old, list) and old and isinstance(old[0], int) and rng.random() < 0.6:
        place = rng.randrange(len(old))
        return [*old[:place], integer(rng), *old[place + 1 :]]
    return argument(rng, kind, old if isinstance(old, Tensor) and rng.random() < 0.7 else like)


def likely(rng: random.Random, name: str, kind: Any, rank: int, axes: int) -> Any:
    """One that may well fit the others, if they too are for tensors of `rank` with `axes`."""
    if isinstance(kind, torch.OptionalType):
        return None if rng.random() < 0.4 else likely(rng, name, kind.getElementType(), rank, axes)
    if isinstance(kind, torch.ListType):
        count = 2 * axes if name == "pad" or (name == "padding" and rng.random() < 0.4) else axes
        item = likely(rng, name, kind.getElementType(), rank, axes)
        return [index if "dim" in name else item for index in range(count)]
    if str(kind) == "int":
        return rng.choice((0, 1) if re.search("dim|pad|mode|start|index", name) else (1, 1, 2))
    if str(kind) != "Tensor":
        return rng.choice((0.5, 1.0)) if str(kind) == "float" else argument(rng, kind, None)
    is_vector = re.search("bias|running|offsets", name) or rng.random() < 0.25
    shape = [2] if is_vector and name not in ("self", "input") else [2] * rank
    shape = [] if rng.random() < 0.1 else shape
    if re.search("index|indices|offsets|sorter|repeats", name):
        return torch.zeros(shape, dtype=torch.int64)
    cells = torch.tensor([rng.random() for _ in range(math.prod(shape))]).view(shape)
    if name in ("mask", "condition"):
        return cells > 0.5
    return rng.choices((cells, (3 * cells).long(), cells * 1j), (8, 2, 1))[0]


def fill_fresh_memory(byte: int) -> None:
    m_perturb = -6
    ctypes.CDLL(None).mallopt(m_perturb, byte)


def contents(tensors: Any) -> list[bytes]:
    return [bytes(bytes_of(x.clone(memory_format=torch.contiguous_format))) for x in tensors]


def described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype}{list(value.shape)}{value.stride()}{value.flatten()[:6].tolist()}"
    return f"[{', '.join(map(described, value))}]" if isinstance(value, list) else repr(value)


def call_once(op: str, arguments: dict[str, Any]) -> str | None:
    """What is wrong with the call, or "". None if it is refused."""
    graph, tensors = Graph(), {}

    def named(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(named, value))
        if not isinstance(value, Tensor):
            return {"float": str(value)} if str(value) in ("inf", "-inf", "nan") else value
        tensors[name := f"w{len(tensors)}"] = value
        return f"@{name}"

    count = len(aten_operator(op)._schema.returns)
    results = graph.call(op, results=count, **{k: named(v) for k, v in arguments.items()})
    readable = [results] if count == 1 else results[: 1 if "embedding_bag" in op else count]
    outputs = dict.fromkeys(readable, torch.float64)
    before, answers = contents(tensors.values()), []
    try:
        run = runtime.load_graph(Serialized(graph.serialized(outputs).members, tensors))
        for byte in (0x3F, 0xBE):
            fill_fresh_memory(byte)
            torch.default_generator.manual_seed(0)
            answers.append([x.flatten()[:4096].clone() for x in run([])])
    except Exception:
        return None
    finally:
        fill_fresh_memory(0)
    if contents(tensors.values()) != before:
        return "it writes to an argument"
    for a, b in zip(*answers, strict=True):
        if a.shape != b.shape or not torch.allclose(a, b, rtol=1e-2, atol=1e-4, equal_nan=True):
            return "its result is uninitialized"
    return ""


def try_operator(op: str, rng: random.Random, trials: int, note: Note) -> Iterator[str | None]:
    """Drawn arguments seldom fit together, so it varies one at a time of the last that did."""
    for_the_server = ("device", "layout", "pin_memory", "generator")
    schema = [x for x in aten_operator(op)._schema.arguments if x.name not in for_the_server]
    fitting: dict[str, Any] = {}
    for _ in range(trials):
        arguments = dict(fitting)
        if not fitting or rng.random() < 0.1:
            rank = rng.randint(1, 5)
            axes = rng.choice((max(rank - 2, 1), rank))
            arguments = {
                x.name: likely(rng, x.name, x.real_type, rank, axes)
                for x in schema
                if not x.has_default_value() or rng.random() < 0.3
            } | FITTING.get(op.removeprefix("aten::").partition(".")[0], {})
        else:
            like = next((v for v in arguments.values() if isinstance(v, Tensor)), None)
            for x in rng.choices(schema, k=rng.choice((1, 1, 2))):
                arguments[x.name] = varied(rng, x.real_type, arguments.get(x.name), like)
        note(", ".join(f"{name}={described(value)}" for name, value in arguments.items()))
        fault = call_once(op, arguments)
        fitting = fitting if fault is None else arguments
        yield fault


def blocks_in(block: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield block
    for call in block["calls"]:
        for inner in call.get("blocks", []):
            yield from blocks_in(inner)


def spoiling_call(rng: random.Random) -> tuple[str, dict[str, Any]]:
    """One that gives its `self` another shape, order in memory or type, or other values."""
    axis = rng.choice((0, 1, 2, -1, -2))
    sizes = [rng.choice((0, 1, 2, 4, 8, 16, integer(rng))) for _ in range(rng.randrange(5))]
    return rng.choice(
        [
            ("aten::slice.Tensor", {"dim": axis, "end": rng.choice((0, 0, 1, -1))}),
            ("aten::slice.Tensor", {"dim": axis, "start": 1, "step": rng.choice((1, 2))}),
            ("aten::select.int", {"dim": axis, "index": 0}),
            ("aten::unsqueeze", {"dim": axis}),
            ("aten::transpose.int", {"dim0": axis, "dim1": -1}),
            ("aten::flip", {"dims": [axis]}),
            ("aten::repeat_interleave.self_int", {"repeats": 3, "dim": axis}),
            ("aten::as_strided", {"size": sizes, "stride": [rng.randrange(2) for _ in sizes]}),
            ("aten::to.dtype", {"dtype": rng.choice(TYPES)}),
            ("aten::add.Scalar", {"other": rng.choice((-1, 1, 1000, 2**31 - 9))}),
            ("aten::sum", {}),
        ]
    )


def spoil_call(rng: random.Random, members: dict[str, Any]) -> str:
    blocks = list(blocks_in(members))
    sites = [(block, index) for block in blocks for index in range(len(block["calls"]))]
    # Each operator is as likely as any other, and the runtime's own more so.
    ops = sorted({block["calls"][index]["op"] for block, index in sites})
    (op,) = rng.choices(ops, [1 if "." in op or "::" in op else 8 for op in ops])
    block, index = rng.choice([(b, i) for b, i in sites if b["calls"][i]["op"] == op])
    call = block["calls"][index]
    if not call["args"]:
        return "nothing"
    holder, key = call["args"], rng.choice(list(call["args"]))
    if isinstance(holder[key], list) and holder[key] and rng.random() < 0.8:
        holder, key = holder[key], rng.randrange(len(holder[key]))
    old, luck = holder[key], rng.random()
    values = [x["name"] for x in block["inputs"]]
    values += [name for earlier in block["calls"][:index] for name in earlier["results"]]
    if isinstance(old, str) and old[0] == "%" and luck < 0.6:
        op, args = spoiling_call(rng)
        name = f"spoiled{len(block['calls'])}"
        block["calls"].insert(index, {"op": op, "args": {"self": old, **args}, "results": [name]})
        holder[key] = f"%{name}"
        return f"{call} after {block['calls'][index]}"
    if isinstance(old, str) and old[0] in "%@" and luck < 0.9:
        holder[key] = rng.choice([f"%{x}" for x in values] + [f"@{x}" for x in members["weights"]])
    elif isinstance(old, int) and luck < 0.8:
        holder[key] = rng.choice((old - 1, old + 1, 2 * old, integer(rng)))
    else:
        holder[key] = rng.choice((None, integer(rng), 0.5, True, [], [1, 2], rng.choice(TEXTS)))
    return str(call)


def spoil_weight(rng: random.Random, weights: dict[str, Tensor]) -> str:
    """The file stays sound, and gets new checksums, or nothing would get past its reader."""
    name = rng.choice(sorted(weights))
    weight = weights[name]
    shape, dtype, luck = list(weight.shape), weight.dtype, rng.random()
    if luck < 0.4 and shape:
        axis = rng.randrange(len(shape))
        shape[axis] = max(rng.choice((0, 1, shape[axis] - 1, shape[axis] + 1, 2 * shape[axis])), 0)
    elif luck < 0.7:
        shape = rng.choice(([], shape[1:], [1, *shape], [*shape, 1], shape[::-1]))
    else:
        dtype = getattr(torch, rng.choice((*TYPES[:-1], "float16")))
    cells = torch.cat([weight.flatten(), weight.new_ones(math.prod(shape))])[: math.prod(shape)]
    weights[name] = cells.view(shape).to(dtype).clone()
    return f"{name} as {dtype}{shape}"


def spoil_header(rng: random.Random, file: Path) -> str:
    stored = file.read_bytes()
    start = 8 + int.from_bytes(stored[:8], "little")
    header = json.loads(stored[8:start])
    entry = header[rng.choice(sorted(header))]
    numbers = entry[rng.choice(("shape", "data_offsets"))]
    if numbers and rng.random() < 0.7:
        numbers[rng.randrange(len(numbers))] += rng.choice((-4, 1, 4, integer(rng)))
    else:
        entry["dtype"] = rng.choice(("BOOL", "I8", "I16", "BF16", "I32", "U32", "F64", "C64"))
    text = json.dumps(header).encode()
    file.write_bytes(len(text).to_bytes(8, "little") + text + stored[start:])
    return f"the header's {entry}"


def batch_for(folder: Path) -> list[Tensor]:
    annotation = graph_file.exported_annotation(folder)
    lines = (folder / "reference.jsonl").read_text().splitlines()
    item = {name: torch.tensor(x) for name, x in json.loads(lines[-1])["inputs"].items()}
    return list(rows.collate(annotation, [rows.row_of(annotation, item)] * 2))


def try_folder(folder: Path, rng: random.Random, trials: int, note: Note) -> Iterator[str | None]:
    sound = json.loads((folder / "graph.json").read_bytes())
    stored, batch = safetensors.torch.load_file(folder / WEIGHTS_FILE), batch_for(folder)
    runtime.open_graph(folder / "graph.json")(batch)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "graph.json")
        for _ in range(trials):
            members, weights = copy.deepcopy(sound), dict(stored)
            changes = [
                spoil_weight(rng, weights) if rng.random() < 0.25 else spoil_call(rng, members)
                for _ in range(rng.choice((1, 1, 2)))
            ]
            members["weights"] = {name: zlib.crc32(bytes_of(x)) for name, x in weights.items()}
            path.write_text(json.dumps(members))
            safetensors.torch.save_file(weights, path.with_name(WEIGHTS_FILE))
            if rng.random() < 0.05:
                changes.append(spoil_header(rng, path.with_name(WEIGHTS_FILE)))
            for uses_kernels in (True, False):
                note(f"{changes}, {uses_kernels=}")
                outcome = None
                with suppress(Exception):
                    runtime.open_graph(path, uses_kernels=uses_kernels)(batch)
                    outcome = ""
                yield outcome


class Progress(ctypes.Structure):
    """What a worker shares with the process that outlives it."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("subject", "ran", "refused", "faults")),
        ("trial", ctypes.c_char * 2000),
    )


def work(subjects: list[str], seed: int, trials: int, progress: Progress) -> None:
    def note(text: str) -> None:
        progress.trial = text.encode()[:1999]
        signal.alarm(SECONDS_FOR_A_TRIAL)

    while progress.subject < len(subjects):
        subject = subjects[progress.subject]
        rng = random.Random(f"{seed} {Path(subject).name}")
        if subject.startswith("aten::"):
            outcomes = try_operator(subject, rng, trials, note)
        else:
            outcomes = try_folder(Path(subject), rng, trials, note)
        _r = progress.ran  # DEBUG
        for fault in outcomes:
            progress.refused += fault is None
            progress.ran += fault == ""
            if fault:
                print(f"{subject}: {fault}: {progress.trial.decode()}", flush=True)
                progress.faults += 1
                break
        if _r == progress.ran:
            print("NEVER", subject, file=sys.stderr, flush=True)  # DEBUG
        progress.subject += 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="+")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=300, help="for each subject")
    options = parser.parse_args()
    subjects = [subject for subject in options.subjects if subject != "aten"]
    if "aten" in options.subjects:
        subjects += sorted(filter(runtime.allows, torch._C._dispatch_get_all_op_names()))
    runtime.require_runtime()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (mapped + SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    progress = Progress.from_buffer(mmap.mmap(-1, ctypes.sizeof(Progress)))
    while progress.subject < len(subjects):
        if (worker := os.fork()) == 0:
            work(subjects, options.seed, options.trials, progress)
            os._exit(0)
        if status := os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]):
            cause = signal.Signals(-status).name if status < 0 else "the test itself failed"
            print(f"{subjects[progress.subject]}: {cause}: {progress.trial.decode()}", flush=True)
            progress.faults += 1
            progress.subject += 1
    print(f"{progress.ran} ran, {progress.refused} were refused, {progress.faults} faults")
    return progress.faults > 0


if __name__ == "__main__":
    sys.exit(main())
