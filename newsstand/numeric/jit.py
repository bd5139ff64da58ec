"""Numba compilation, for the inner loops that are slow in NumPy.

Kernels use explicit loops: an array expression or a slice copy adds seconds to the first start.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def jit_compile(**options: object) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function on first call and caches it on disk."""
    return cast(Callable[[Function], Function], njit(cache=True, **options))
