"""A Numba pipeline that suits kernels of many short loops over a few words.

Left alone, LLVM unrolls and vectorizes each such loop behind checks that cost more than the loop,
and Numba tests every index for being negative. Both slow the kernels and their compilation. So
functions are marked `optsize`, and **a computed index does not count from the end**; a written
one, such as -1, still does. NUMBA_BOUNDSCHECK=1 works as usual.
"""

import functools
import logging
import sys
from typing import Any

from numba import types
from numba.core import cgutils, ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.ir_utils import get_definition, guard
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
from numba.np.arrayobj import load_item, store_item


class _Lower(Lower):  # type: ignore[misc]
    def pre_lower(self) -> None:
        super().pre_lower()
        self.function.attributes.add("optsize")

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        if (element := self._element(value, index)) is None:
            return super().lower_getitem(resty, expr, value, index, signature)
        array = self.typeof(value.name)
        item = load_item(self.context, self.builder, array, element)
        return self.context.cast(self.builder, item, array.dtype, resty)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        if (element := self._element(target, index)) is None:
            return super().lower_setitem(target, index, value, signature)
        array = self.typeof(target.name)
        return store_item(
            self.context, self.builder, array, self._cast_var(value, array.dtype), element
        )

    def _element(self, array: Any, index: Any) -> Any:
        """The address of one element, or None for any other kind of indexing."""
        array_type, index_type = self.typeof(array.name), self.typeof(index.name)
        is_tuple = isinstance(index_type, types.BaseTuple)
        part_types = list(index_type) if is_tuple else [index_type]
        if (
            not isinstance(array_type, types.Array)
            or len(part_types) != array_type.ndim
            or not all(isinstance(part, types.Integer) for part in part_types)
            or self._counts_from_end(index)
        ):
            return None
        context, builder, value = self.context, self.builder, self.loadvar(index.name)
        parts = cgutils.unpack_tuple(builder, value) if is_tuple else [value]
        indices = [
            context.cast(builder, part, its_type, types.intp)
            for part, its_type in zip(parts, part_types, strict=True)
        ]
        data = context.make_array(array_type)(context, builder, self.loadvar(array.name))
        return cgutils.get_item_pointer(
            context, builder, array_type, data, indices, boundscheck=context.enable_boundscheck
        )

    def _counts_from_end(self, index: Any) -> bool:
        definition = guard(get_definition, self.func_ir, index)
        if isinstance(definition, ir.Const | ir.Global | ir.FreeVar):
            value = definition.value
            return bool((min(value) if isinstance(value, tuple) else value) < 0)
        is_tuple = isinstance(definition, ir.Expr) and definition.op == "build_tuple"
        return is_tuple and any(map(self._counts_from_end, definition.items))


class _NoEngine:
    def set_env(self, name: str, env: Any) -> None:
        """There is no machine code to give the environment to."""


class _HelperLibrary(JITCodeLibrary):  # type: ignore[misc]
    """A helper only ever runs inlined in a kernel, which is optimized as a whole. Numba would
    optimize it and make machine code for it too, and again for each helper that calls it."""

    codegen = _NoEngine()

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):  # type: ignore[misc]
    _name = "eca_lowering"
    lowering_class = _Lower

    def run_pass(self, state: Any) -> bool:
        if state.flags.forceinline and state.flags.no_cpython_wrapper:
            state.library = _HelperLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        return bool(super().run_pass(state))


class KernelCompiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        _announce()  # a kernel that is in the cache does not come here
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_Lowering if each is NativeLowering else each, about)
            for each, about in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


@functools.cache
def _announce() -> None:
    """As a warning, which shows without any set-up of logging, only to someone who is waiting."""
    level = logging.WARNING if sys.stderr and sys.stderr.isatty() else logging.INFO
    logging.getLogger("eca").log(
        level, "Compiling kernels. Later runs will find them in the cache."
    )
