"""Runs that ONNX forbids, and that neither ONNX Runtime nor shape inference rejects."""

import numpy as np

from tests.random_cases.case import attribute


def is_forbidden(nodes, values):
    checks = _repeats_an_axis, _mislabels, _mismatches_its_grid, _joins_unlike_tensors
    return any(check(node, values) for node in nodes for check in checks)


def _repeats_an_axis(node, values):
    """ONNX's reference rejects that, and without `keepdims` it would change the rank."""
    axes = values.get(node.input[1]) if node.op_type[:6] == "Reduce" and node.input[1:] else None
    if axes is None or attribute(node, "keepdims", 1) or not (rank := values[node.input[0]].ndim):
        return False
    return len(set(axes.ravel() % rank)) < axes.size


def _mislabels(node, values):
    if "Loss" not in node.op_type:
        return False
    scores, labels = (values[name].shape for name in node.input[:2])
    weights = [values[name].shape for name in node.input[2:] if name]
    named = values[node.input[1]]
    counted = named[named != attribute(node, "ignore_index", 0)]
    if ((counted < 0) | (counted >= scores[1])).any():
        return True
    return labels != (scores[0], *scores[2:]) or weights not in ([], [scores[1:2]])


def _mismatches_its_grid(node, values):
    if node.op_type != "AffineGrid":
        return False
    theta, sizes = (values[name] for name in node.input)
    return theta.shape != (sizes[0], len(sizes) - 2, len(sizes) - 1)


def _joins_unlike_tensors(node, values):
    """ONNX Runtime overlooks the other sizes of an empty one."""
    if node.op_type != "ConcatFromSequence":
        return False
    axes = [] if attribute(node, "new_axis", 0) else [attribute(node, "axis", 0)]
    return len({tuple(np.delete(x.shape, axes)) for x in values[node.input[0]]}) > 1
