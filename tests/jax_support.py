"""Exporting JAX functions, and judging what they convert to."""

import jax
import numpy as np

import tflconv
from tests.support import File, assert_file_gives

jax.config.update("jax_platforms", "cpu")


def exported(function, *arrays, shapes=()):
    """`shapes` has a symbolic shape, such as "b, 8", for each input."""
    specs = jax.export.symbolic_args_specs(list(arrays), list(shapes)) if shapes else arrays
    return jax.export.export(jax.jit(function, keep_unused=True), platforms=["cpu"])(*specs)


def export_and_compare(function, *runs, shapes=(), atol=0.0, options=None):
    """Convert a function's text, and require JAX's results from LiteRT for each list of arrays."""
    text = exported(function, *runs[0], shapes=shapes).mlir_module()
    converted = tflconv.convert(text.encode(), **options or {})
    names = [slot["name"] for slot in converted.summary["signatures"]["serving_default"]["inputs"]]
    cases = []
    for arrays in runs:
        wanted = [np.asarray(y) for y in jax.tree.leaves(jax.jit(function)(*arrays))]
        cases.append((dict(zip(names, map(np.asarray, arrays), strict=True)), wanted))
    assert_file_gives(bytes(converted), cases, atol)
    return File(bytes(converted), converted.summary["warnings"])
