"""Each runtime's contenders at a precision. There are none where it lacks that precision."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from comparison import conversions, machine, peers
from comparison.per_core import llama, worker
from comparison.per_core.batching import OneByOne, Packed, Sorted
from comparison.per_core.contender import Contender, Variant
from comparison.subject import Subject

_PEER_BATCHINGS = (OneByOne(), Sorted(256), Sorted(1024))

# What a reader of a contender's figures should know.
NOTES = {
    "llama.cpp": "conda-forge builds llama.cpp's own kernels without AVX and leaves large products "
    "to MKL, so a build for this processor may be much faster, above all in int8."
}


def _lengthwise(subject: Subject, precision: str) -> list[Contender]:
    folder = subject.folder("packed", precision)
    variants = [
        Variant("", partial(worker.start, Path(sys.executable), "lengthwise", folder, precision))
    ]
    return [
        Contender("Lengthwise", precision, variants, (Packed(256), Packed(512)), ours=True),
        Contender("Lengthwise, one by one", precision, variants, (OneByOne(),), ours=True),
    ]


def _onnxruntime(subject: Subject, precision: str) -> list[Contender]:
    if precision == "bfloat16":
        return []
    folder = conversions.onnx(subject)
    variants = [
        _peer(graph, "onnxruntime", folder / f"{graph}-{precision}.onnx", precision)
        for graph in ("plain", "fused")
    ]
    return [Contender("ONNX Runtime", precision, variants, _PEER_BATCHINGS)]


def _openvino(subject: Subject, precision: str) -> list[Contender]:
    if precision == "bfloat16" and not machine.flags() & {"avx512_bf16", "amx_bf16"}:
        return []
    model = conversions.openvino(subject, int8=precision == "int8") / "model.xml"
    variants = [_peer("", "openvino", model, precision)]
    return [Contender("OpenVINO", precision, variants, _PEER_BATCHINGS)]


def _ctranslate2(subject: Subject, precision: str) -> list[Contender]:
    # It computes in bfloat16 only on a GPU.
    if precision == "bfloat16":
        return []
    variants = [_peer("", "ctranslate2", conversions.ctranslate2(subject), precision)]
    return [Contender("CTranslate2", precision, variants, _PEER_BATCHINGS)]


def _llama(subject: Subject, precision: str) -> list[Contender]:
    folder, prefix = conversions.gguf(subject), peers.environment("llama")
    kinds = {"float32": ["F32"], "bfloat16": ["BF16", "F16"], "int8": ["Q8_0"]}[precision]
    variants = [Variant(k, partial(llama.start, prefix, folder / f"{k}.gguf")) for k in kinds]
    # Its attention spans a whole batch, so a large one is slow. Its GELU is a table of float16.
    batchings = (OneByOne(), Sorted(256))
    return [Contender("llama.cpp", precision, variants, batchings, approximates=True)]


def _peer(title: str, runtime: str, model: Path, precision: str) -> Variant:
    python = peers.python(peers.environment("runtimes"))
    return Variant(title, partial(worker.start, python, runtime, model, precision))


def precisions_of(runtime: str, wanted: Sequence[str]) -> set[str]:
    """No peer computes in float16 on a CPU, so ours stands between their two nearest precisions."""
    if runtime == "lengthwise" or "float16" not in wanted:
        return set(wanted)
    return {*wanted, "float32", "bfloat16"} - {"float16"}


RUNTIMES: dict[str, Callable[[Subject, str], list[Contender]]] = {
    "lengthwise": _lengthwise,
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "ctranslate2": _ctranslate2,
    "llama.cpp": _llama,
}
