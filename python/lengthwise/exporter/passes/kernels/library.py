"""Calls the compiled kernels from Python, with the arguments that a package would pass."""

import ctypes
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lengthwise.exporter.passes.kernels import build

_aoti: Any = torch._C._aoti
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsule_of = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_SCALARS: dict[str, Any] = {
    "int": ctypes.c_int64,
    "float": ctypes.c_double,
    "bool": ctypes.c_int32,
}


class Library:
    """One copy of the kernels, which keeps the instruction set that it has chosen."""

    def __init__(self, path: Path) -> None:
        build.require_known_limit()
        self._library = ctypes.CDLL(str(path))
        self._library.lengthwise_kernels_isa.restype = ctypes.c_char_p
        self.isa: str = self._library.lengthwise_kernels_isa().decode()

    def call(self, operator: Any, *values: Any) -> Tensor:
        """`values` are all of the operator's arguments, in order. They are not checked."""
        capsules: list[object] = []
        arguments: list[object] = []
        for argument, value in zip(operator._schema.arguments, values, strict=True):
            kind = str(argument.type)
            if isinstance(value, Tensor):
                is_flexible = torch.Tag.flexible_layout in operator.tags
                tensor = value if is_flexible else value.contiguous()
                capsules.append(_aoti.unsafe_alloc_void_ptr_from_tensor(tensor))
                handle = ctypes.c_void_p(_address_in(capsules[-1], None))
                arguments.append(handle if kind == "Tensor" else ctypes.pointer(handle))
            elif isinstance(value, list | tuple):
                arguments += [(ctypes.c_int64 * len(value))(*value), ctypes.c_int64(len(value))]
            else:
                arguments.append(None if value is None else _SCALARS[kind](value))
        result = ctypes.c_void_p()
        self._library[f"aoti_torch_cpu_{operator._opname}"](*arguments, ctypes.byref(result))
        capsules.append(_capsule_of(result, None, None))
        # Taking the tensors back frees their handles.
        output: Tensor = _aoti.alloc_tensors_by_stealing_from_void_ptrs(capsules)[-1]
        return output


@cache
def load() -> Library:
    return Library(build.shared_library())
