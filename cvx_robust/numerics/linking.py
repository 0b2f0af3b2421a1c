"""Functions that are compiled only as part of the kernels that call them.

Numba optimises each function together with all that it calls, and makes machine code of that. An
inner loop is thus compiled again at every level above it. A part gets no machine code of its own,
and the kernel that Python calls is optimised once, as a whole.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Part(JITCodeLibrary):
    """Should Numba rename the method replaced here, compiling only takes longer."""

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # keeps the copy that callers get
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "internal"  # unused, and so dropped before any real work
        super()._optimize_final_module()


class _PartCompiler(Compiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _Part(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


AS_PART: Any = {"pipeline_class": _PartCompiler, "no_cpython_wrapper": True}
