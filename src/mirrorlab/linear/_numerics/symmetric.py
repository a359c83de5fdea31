"""BLAS's product with a symmetric matrix, which reads half of it.

NumPy and PyTorch lack it, and `scipy.linalg.blas` holds the interpreter's lock, so that threads would take turns.
SciPy's table for Cython has the bare function, which ctypes calls without the lock.
"""

from collections.abc import Callable
from ctypes import CFUNCTYPE, PYFUNCTYPE, byref, c_char_p, c_double, c_int, c_void_p, py_object, pythonapi
from functools import partial

import numpy as np
from scipy.linalg import cython_blas

from mirrorlab.linear._numerics.arrays import Vector

_name = PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", pythonapi))
_address = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))
_capsule = cython_blas.__pyx_capi__["dsymv"]
_dsymv = CFUNCTYPE(None)(_address(_capsule, _name(_capsule)))


def symmetric_product(matrix: Vector, vector: Vector, out: Vector) -> Callable[[], None]:
    """A call that sets `out` to matrix · vector, from what those arrays hold at the time."""
    size = len(vector)
    for array, shape in ((matrix, (size, size)), (vector, (size,)), (out, (size,))):
        if array.shape != shape or array.dtype != np.float64 or not array.flags.c_contiguous:
            raise ValueError(f"BLAS needs a contiguous float64 array of shape {shape}")
    # These pointers keep their arrays alive.
    A, x, y = (array.ctypes.data_as(c_void_p) for array in (matrix, vector, out))
    n, stride = byref(c_int(size)), byref(c_int(1))
    return partial(_dsymv, b"U", n, byref(c_double(1)), A, n, x, stride, byref(c_double(0)), y, stride)
