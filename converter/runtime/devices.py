"""Whether this machine has an accelerator, or its emulator, to run on."""

from functools import cache

from tflconv.ir.function import DEFAULT_SIGNATURE, Function, Module, Signature
from tflconv.ir.node import Param
from tflconv.ir.types import Type, f32
from tflconv.legalize.builtins.op import builtin
from tflconv.runtime.gpu_runner import Gpu
from tflconv.runtime.process import RunError, Runtime
from tflconv.runtime.runner import Runner


def why_not_loaded(runner: type[Runner], **keywords: object) -> str | None:
    """Why a device is not there to run on: it cannot load a file of one plain op."""
    x = Param(Type(f32, (1, 4)), "x")
    probe = Signature(Function([x], [builtin("RELU", [x], x.type)]), ("y",))
    try:
        with Runtime() as runtime:
            runtime.load_module(Module({DEFAULT_SIGNATURE: probe}), {}, runner, **keywords)
        return None
    except RunError as error:
        return str(error)


@cache
def has_gpu() -> bool:
    return not why_not_loaded(Gpu, alone=True)
