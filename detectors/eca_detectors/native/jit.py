"""How kernels are compiled and cached.

Kernels allocate nothing: when an array is full they return, and Python makes room and calls
again. That lets them do without Numba's reference counts, which cost more than the work itself
when small helpers pass arrays around, and it lets Python check limits before memory is taken.
"""

import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.ccallback import CFunc
from numba.core.types import unliteral

from eca_detectors.native.lowering import KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from eca_detectors\.([\w.]+) import (\w*)", re.MULTILINE)
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compiles a function that Python calls. It runs without the GIL."""
    compiled = _compiled(function, nogil=True)
    _cache(compiled, function)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """Compiles a helper that only kernels call."""
    compiled = _compiled(function, forceinline=True, no_cpython_wrapper=True)
    typed = compiled.get_call_template
    # Numba would compile it once more for each constant that it is called with.
    compiled.get_call_template = lambda types, named: typed(tuple(map(unliteral, types)), named)
    return cast(Function, compiled)


def entry_point(function: Callable[..., int], arguments: int) -> CFunc:
    """Compiles a function of words for `memory.call`, so that its callers need not contain it."""
    signature = ((numba.int64,) * arguments, numba.int64)
    compiled = CFunc(
        function, signature, locals={}, options=_OPTIONS, pipeline_class=KernelCompiler
    )
    _cache(compiled, function)
    compiled.compile()
    return compiled


def _compiled(function: Callable[..., Any], **options: bool) -> Any:
    decorate = numba.njit(
        pipeline_class=KernelCompiler, no_cfunc_wrapper=True, **_OPTIONS, **options
    )
    return decorate(function)


def _cache(compiled: Any, function: Callable[..., Any]) -> None:
    try:
        compiled.enable_caching()
    except RuntimeError:
        return  # No folder is writable, so each process compiles for itself.
    # Numba stamps a cached kernel with its own file alone, and would miss an edit to a helper.
    compiled._cache._cache_file._source_stamp = source_stamp(Path(function.__code__.co_filename))


@functools.cache
def source_stamp(module: Path) -> str:
    """A hash of the module's source and of all that it imports from this package."""
    digest = hashlib.blake2b(_source(module).encode())
    for package, name in _IMPORT.findall(_source(module)):
        folder = _PACKAGE.joinpath(*package.split("."))
        imported = (folder / name if folder.is_dir() else folder).with_suffix(".py")
        digest.update(source_stamp(imported).encode())
    return digest.hexdigest()


def _source(module: Path) -> str:
    return module.read_text(encoding="utf-8") if module.is_file() else ""
