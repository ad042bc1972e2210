"""numba's decorators for the kernels, set up to compile each kernel once and as a whole.

Left to itself, numba optimises every function, makes machine code for it, and then does both again inside
each caller. It also passes a tuple of arrays as hundreds of separate arguments. Avoiding that takes classes
and options that are private to numba.
"""

import hashlib
from collections.abc import Callable
from functools import cached_property, reduce
from types import SimpleNamespace
from typing import Any, TypeVar

import numba
from numba.core import cgutils, ir, ir_utils, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.datamodel.models import DataModel
from numba.core.registry import cpu_target
from numba.core.typed_passes import NopythonRewrites
from numba.core.typing.templates import AttributeTemplate
from numba.core.untyped_passes import InlineClosureLikes, RewriteSemanticConstants
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    register_model,
    typeof_impl,
    unbox,
)

from sparclur_pyomo.runtime.kernel_cache import KernelCache

T = TypeVar("T")


class _HelperLibrary(JITCodeLibrary):
    """A helper's LLVM code, which waits to be optimised with its kernel, and never runs by itself."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def finalize(self) -> None:
        for library in dict.fromkeys(self._linking_libraries):
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        self._finalized = True


class _KernelLibrary(JITCodeLibrary):
    """A kernel's LLVM code. Its helpers are private to it, so LLVM may change how they are called."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage.name == "linkonce_odr":
                function.linkage = "internal"
        super()._optimize_final_module()


@register_pass(mutates_CFG=False, analysis_only=False)
class _FoldConstantFields(FunctionPass):
    """Put in the values of the arguments' constant fields. numba's next pass drops the dead branches."""

    _name = "sparclur_fold_constant_fields"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = state.func_ir
        for block in code.blocks.values():
            for step in block.find_insts(ir.Assign):
                if isinstance(read := step.value, ir.Expr) and read.op == "getattr":
                    owner = ir_utils.guard(code.get_definition, read.value)
                    owner_type = state.args[owner.index] if isinstance(owner, ir.Arg) else None
                    if isinstance(owner_type, _Reference) and read.attr in owner_type.constants:
                        step.value = ir.Const(owner_type.constants[read.attr], read.loc)
        code._definitions = ir_utils.build_definitions(code.blocks)
        return True


class _Compiler(Compiler):
    def define_pipelines(self) -> Any:
        state = self.state
        library = _HelperLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        [pipeline] = super().define_pipelines()
        # These serve closures and array expressions, which a kernel has none of.
        needless = (InlineClosureLikes, NopythonRewrites)
        pipeline.passes = [step for step in pipeline.passes if step[0] not in needless]
        pipeline.add_pass_after(_FoldConstantFields, RewriteSemanticConstants)
        pipeline.finalize()
        return [pipeline]


# The kernels allocate nothing, so they can do without reference counts, which threads would contend for.
_OPTIONS: Any = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "pipeline_class": _Compiler,
}
compiled = numba.njit(no_cpython_wrapper=True, **_OPTIONS)
inlined = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def entry(function: Callable[..., Any]) -> Any:
    """Make a kernel that Python can call. All the compiled code that it uses must be in its own folder."""
    kernel = numba.njit(**_OPTIONS)(function)
    kernel._cache = KernelCache(kernel)
    return kernel


def by_reference(named_tuple: type[T]) -> type[T]:
    """Have kernels pass a named tuple as one pointer. They can read its fields by name, and do no more.

    A subclass may set a Boolean field as a class attribute. It gets kernels of its own, without the branches
    that this constant rules out.
    """
    typeof_impl.register(named_tuple, lambda value, c: _Reference(value, [typeof_impl(v, c) for v in value]))
    return named_tuple


class _Reference(types.Type):
    """numba's type for a pointer to a ``layout``, in which nested references are laid out in place."""

    def __init__(self, value: Any, members: list[Any]) -> None:
        self.members = dict(zip(value._fields, members, strict=True))
        self.constants = {k: v for k, v in vars(type(value)).items() if k in self.members and type(v) is bool}
        self.layout: Any = types.Tuple([m.layout if isinstance(m, _Reference) else m for m in members])
        fields = (f"{name}: {self.constants.get(name, member)}" for name, member in self.members.items())
        super().__init__(f"{type(value).__name__}({', '.join(fields)})")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return hashlib.sha256(self.name.encode()).hexdigest()[:16], ()


@register_model(_Reference)
class _ReferenceModel(DataModel):
    def get_value_type(self) -> Any:
        return self._dmm.lookup(self.fe_type.layout).get_value_type().as_pointer()

    get_data_type = get_value_type

    def as_argument(self, builder: Any, pointer: Any) -> Any:
        return pointer

    def from_argument(self, builder: Any, pointer: Any) -> Any:
        # These promises let LLVM read a field once, before a loop that writes to arrays.
        pointer.attributes.update(["noalias", "nocapture", "readonly"])
        pointer.attributes.dereferenceable, pointer.attributes.align = self._size_and_alignment
        return pointer

    @cached_property
    def _size_and_alignment(self) -> tuple[int, int]:
        context, layout = cpu_target.target_context, self.get_value_type().pointee
        return context.get_abi_sizeof(layout), context.get_abi_alignment(layout)


@unbox(_Reference)
def _unbox(reference: _Reference, value: Any, c: Any) -> Any:
    """Copy the fields to the stack of the kernel's caller. Arrays and numbers need no cleaning up after."""
    builder, errors = c.builder, []

    def fill(pointer: Any, reference: _Reference, value: Any) -> None:
        for k, member in enumerate(reference.members.values()):
            field, item = cgutils.gep_inbounds(builder, pointer, 0, k), c.pyapi.tuple_getitem(value, k)
            if isinstance(member, _Reference):
                fill(field, member, item)
            else:
                native = c.unbox(member, item)
                builder.store(native.value, field)
                errors.append(native.is_error)

    pointer = cgutils.alloca_once(builder, c.context.get_value_type(reference.layout))
    fill(pointer, reference, value)
    return NativeValue(pointer, reduce(builder.or_, errors))


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:
        return reference.members.get(name)


@lower_getattr_generic(_Reference)
def _read_field(context: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    field = cgutils.gep_inbounds(builder, pointer, 0, list(reference.members).index(name))
    return field if isinstance(reference.members[name], _Reference) else builder.load(field)
