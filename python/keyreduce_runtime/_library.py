"""Loads the compiled evaluator. spmm/potential/python_interface.hpp defines its structs too."""

import ctypes
import sys
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int32, c_size_t, c_void_p
from functools import cache
from pathlib import Path

_FILE = "libkeyreduce_runtime" + (".dylib" if sys.platform == "darwin" else ".so")
_PATH = Path(__file__).parents[1] / "keyreduce" / "lib" / _FILE


class Interpreter(ctypes.Structure):
    """What the library needs of Python, to release the GIL, notice Ctrl-C and raise errors."""

    _fields_ = (
        ("save_thread", c_void_p),
        ("restore_thread", c_void_p),
        ("check_signals", c_void_p),
        ("format_error", c_void_p),
        ("value_error", ctypes.py_object),
        ("runtime_error", ctypes.py_object),
    )


class Properties(ctypes.Structure):
    """What a loaded potential says of itself. The pointers live as long as it does."""

    _fields_ = (
        ("bytes", c_void_p),
        ("size", c_size_t),
        ("elements", POINTER(c_int32)),
        ("element_count", c_size_t),
        ("origin", c_char_p),
        ("cutoff", c_double),
        ("is_float64", c_bool),
    )


class Call(ctypes.Structure):
    """The arguments and the results of one evaluation."""

    _fields_ = (
        ("atoms", c_size_t),
        ("numbers", c_void_p),
        ("positions", c_void_p),
        ("cell", c_double * 9),
        ("pbc", c_bool * 3),
        ("handles_signals", c_bool),
        ("energy", c_double),
        ("stress", c_double * 6),
        ("energies", c_void_p),
        ("forces", c_void_p),
        ("virials", c_void_p),
    )


@cache
def interpreter() -> Interpreter:
    """Return the first argument of the library's functions."""
    names = "PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals", "PyErr_Format"
    functions = [ctypes.cast(ctypes.pythonapi[name], c_void_p) for name in names]
    return Interpreter(*functions, ValueError, RuntimeError)


@cache
def library() -> ctypes.PyDLL:
    """Load the library. After each call of a `PyDLL`, ctypes raises the exception that it set."""
    if not _PATH.exists():
        raise ImportError(
            f"keyreduce was built without its evaluator, {_PATH}. Install the packages vesin and "
            "nlohmann-json, and build it again. `pip install .` does both."
        )
    loaded = ctypes.PyDLL(str(_PATH))
    python = POINTER(Interpreter)
    loaded.keyreduce_potential_new.argtypes = python, c_char_p, c_size_t, c_int, POINTER(Properties)
    loaded.keyreduce_potential_new.restype = c_void_p
    loaded.keyreduce_potential_delete.argtypes = (c_void_p,)
    loaded.keyreduce_potential_delete.restype = None
    loaded.keyreduce_potential_compute.argtypes = python, c_void_p, POINTER(Call)
    loaded.keyreduce_potential_compute.restype = None
    return loaded
