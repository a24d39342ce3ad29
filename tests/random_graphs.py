"""Seeded random ONNX graphs: mixed layouts, reshapes, broadcasts, unit and open dimensions."""

import math
import random
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

MAX_ELEMENTS = 4000


class Tensor(NamedTuple):
    """Each size is a pair: its values in the two runs. `is_exact` data has only been moved."""

    name: str
    dims: list
    is_exact: bool

    @property
    def rank(self):
        return len(self.dims)

    @property
    def fixed_axes(self):
        return [axis for axis, (a, b) in enumerate(self.dims) if a == b]


def each(function, *dims):
    return tuple(function(*sizes) for sizes in zip(*dims, strict=True))


def product(dims):
    return each(lambda *sizes: math.prod(sizes), (1, 1), *dims)


ONE = (1, 1)
STEPS = []


def step(function):
    """A step adds nodes on `x` and gives their result, or gives None if it does not fit `x`."""
    STEPS.append(function)
    return function


class Builder(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs, self.tensors = [], [], [], []

    def size(self):
        if self.random() < 0.25:
            return tuple(self.sample(range(1, 8), 2))
        return (self.choice([1, 1, 2, 3, 4, 4, 5, 6]),) * 2

    def input(self, dims):
        self.inputs.append(Tensor(f"x{len(self.inputs)}", dims, True))
        return self.inputs[-1]

    def store(self, data, dtype=np.int64):
        self.weights.append(numpy_helper.from_array(np.array(data, dtype), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape):
        return self.store(self.arrays.normal(0, 0.7, shape), np.float32)

    def node(self, op, *inputs, **attributes):
        names = [x.name if isinstance(x, Tensor) else x for x in inputs]
        self.nodes.append(helper.make_node(op, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def axes(self, x):
        return self.sample(range(x.rank), self.randint(1, x.rank))

    def shape(self, x, groups):
        """A shape as exporters compute it. Each group is a number, or axes of `x` to multiply."""
        parts = []
        for group in groups:
            if isinstance(group, int):
                parts.append(self.store([group]))
            else:
                sizes = self.node("Gather", self.node("Shape", x), self.store(group))
                parts.append(self.node("ReduceProd", sizes) if len(group) > 1 else sizes)
        return self.node("Concat", *parts, axis=0)

    def partner(self, x):
        """Something that broadcasts with `x`: an earlier tensor, a new input or a constant."""

        def fits(y):
            pairs = zip(reversed(x.dims), reversed(y.dims), strict=False)
            return all(a == b or ONE in (a, b) for a, b in pairs)

        if self.random() < 0.5:
            return self.choice([y for y in self.tensors if fits(y)])
        dims = [size if self.random() < 0.5 else ONE for size in x.dims[self.randint(0, x.rank) :]]
        if self.random() < 0.3:
            return self.input(dims)
        dims = [size if size[0] == size[1] else ONE for size in dims]
        return Tensor(self.normal(*(size[0] for size in dims)), dims, True)


def joined(x, y):
    rank = max(x.rank, y.rank)
    left, right = ([ONE] * (rank - z.rank) + z.dims for z in (x, y))
    return [b if a == ONE else a for a, b in zip(left, right, strict=True)]


def changed(x, sizes):
    return [sizes.get(axis, size) for axis, size in enumerate(x.dims)]


@step
def activation(g, x):
    ops = ["Relu", "Sigmoid", "Tanh", "Neg", "Abs", "HardSwish", "LeakyRelu", "HardSigmoid", "Erf"]
    return Tensor(g.node(g.choice(ops), x), x.dims, False)


@step
@step
def arithmetic(g, x):
    x, y = g.sample([x, g.partner(x)], 2)
    return Tensor(
        g.node(g.choice(["Add", "Add", "Sub", "Mul", "Max", "Min"]), x, y), joined(x, y), False
    )


@step
def scale(g, x):
    factor = g.store(g.choice([0.5, -0.75, 1.25, 3]), np.float32)
    return Tensor(g.node(g.choice(["Mul", "Mul", "Div", "Add"]), x, factor), x.dims, False)


@step
def through_integers(g, x):
    if not x.is_exact:
        return None
    to, dtype = g.choice([(TensorProto.INT32, np.int32), (TensorProto.INT64, np.int64)])
    whole = g.node("Cast", x, to=to)
    whole = g.node(g.choice(["Add", "Mul", "Sub"]), whole, g.choice([whole, g.store(2, dtype)]))
    return Tensor(g.node("Cast", whole, to=TensorProto.FLOAT), x.dims, True)


@step
def control_flow(g, x):
    """A branch or a loop that reads `x` and another tensor from outside."""
    y, name = g.partner(x), f"r{len(g.nodes)}"

    def region(nodes, *inputs):
        outputs = [helper.make_empty_tensor_value_info(node.output[0]) for node in nodes]
        return helper.make_graph(nodes, name, inputs, outputs)

    def op(kind, *inputs):
        return helper.make_node(kind, inputs, [f"{name}{kind}"])

    if g.random() < 0.5:
        first = g.node("ReduceMax", g.inputs[0], keepdims=0)
        sides = {"then_branch": "Add", "else_branch": "Mul"}
        branches = {side: region([op(kind, x.name, y.name)]) for side, kind in sides.items()}
        condition = g.node("Greater", first, g.store(1.5, np.float32))
        return Tensor(g.node("If", condition, **branches), joined(x, y), False)
    if joined(x, y) != x.dims:
        return None
    kinds = {"i": TensorProto.INT64, "c": TensorProto.BOOL, "x": TensorProto.FLOAT}
    params = (
        helper.make_tensor_value_info(name + key, kind, None if key == "x" else [])
        for key, kind in kinds.items()
    )
    body = region([op("Identity", f"{name}c"), op("Sub", f"{name}x", y.name)], *params)
    return Tensor(g.node("Loop", g.store(g.randint(0, 3)), "", x, body=body), x.dims, False)


@step
def select(g, x):
    y = g.partner(x)
    if x.is_exact and y.is_exact:  # rounding could tip any other comparison
        return Tensor(
            g.node("Where", g.node("Greater", x, y), y, g.node("Neg", x)), joined(x, y), True
        )
    return None


@step
@step
def transpose(g, x):
    perm = g.sample(range(x.rank), x.rank)
    return Tensor(g.node("Transpose", x, perm=perm), [x.dims[axis] for axis in perm], x.is_exact)


@step
def merge_axes(g, x):
    start, stop = sorted(g.sample(range(x.rank + 1), 2))
    dims = [*x.dims[:start], product(x.dims[start:stop]), *x.dims[stop:]]
    groups = [[axis] for axis in range(x.rank)]
    groups[start:stop] = [-1 if g.random() < 0.5 else list(range(start, stop))]
    return Tensor(g.node("Reshape", x, g.shape(x, groups)), dims, x.is_exact)


@step
def split_axis(g, x):
    axis = g.randrange(x.rank)
    factor = g.choice([n for n in range(1, 7) if all(size % n == 0 for size in x.dims[axis])])
    parts = [(factor, (factor, factor)), (-1, each(lambda n: n // factor, x.dims[axis]))]
    codes, sizes = zip(*g.sample(parts, 2), strict=True)
    groups = [*[0] * axis, *codes, *([later] for later in range(axis + 1, x.rank))]
    dims = [*x.dims[:axis], *sizes, *x.dims[axis + 1 :]]
    return Tensor(g.node("Reshape", x, g.shape(x, groups)), dims, x.is_exact)


@step
def refactor(g, x):
    """The same elements under the same sizes in another order, which groups no axes alike."""
    order = g.sample(range(x.rank), x.rank)
    shape = g.shape(x, [[axis] for axis in order])
    return Tensor(g.node("Reshape", x, shape), [x.dims[axis] for axis in order], x.is_exact)


@step
def unit_axis(g, x):
    if ONE in x.dims and g.random() < 0.5:
        axis = x.dims.index(ONE)
        dims = x.dims[:axis] + x.dims[axis + 1 :]
        return Tensor(g.node("Squeeze", x, g.store([axis - x.rank])), dims, x.is_exact)
    axis = g.randint(0, x.rank)
    dims = [*x.dims[:axis], ONE, *x.dims[axis:]]
    return Tensor(g.node("Unsqueeze", x, g.store([axis])), dims, x.is_exact)


@step
def expand(g, x):
    groups = [g.choice([2, [g.randrange(x.rank)]]) if size == ONE else 1 for size in x.dims]
    dims = [
        x.dims[group[0]] if isinstance(group, list) else (2, 2) if group == 2 else size
        for group, size in zip(groups, x.dims, strict=True)
    ]
    return Tensor(g.node("Expand", x, g.shape(x, groups)), dims, x.is_exact)


@step
def concat(g, x):
    axis = g.randrange(x.rank)
    others = changed(x, {axis: None})
    alike = [y for y in g.tensors if y.rank == x.rank and changed(y, {axis: None}) == others]
    parts = [x, *g.choices(alike, k=g.choice([1, 1, 2, 6]))]
    g.shuffle(parts)
    size = each(lambda *sizes: sum(sizes), *(part.dims[axis] for part in parts))
    is_exact = all(part.is_exact for part in parts)
    return Tensor(g.node("Concat", *parts, axis=axis), changed(x, {axis: size}), is_exact)


@step
def cut(g, x):
    axis, stride = g.randrange(x.rank), g.choice([1, 1, 1, 2, -1, -2])
    start, end = g.choice([0, 0, 1, 2, -1, -2]), g.choice([1, 3, -1, 99, 2**63 - 1])
    start, end = (start, end) if stride > 0 else (g.choice([-1, 2, 99]), g.choice([0, -99]))
    size = each(lambda n: len(range(n)[start:end:stride]), x.dims[axis])
    bounds = (g.store([number]) for number in (start, end, axis, stride))
    return Tensor(g.node("Slice", x, *bounds), changed(x, {axis: size}), x.is_exact)


@step
def split(g, x):
    axes = [axis for axis in x.fixed_axes if x.dims[axis] != ONE]
    if not axes:
        return None
    axis = g.choice(axes)
    first = g.randrange(1, x.dims[axis][0])
    sizes, name = (first, x.dims[axis][0] - first), f"t{len(g.nodes)}"
    names = [f"{name}a", f"{name}b"]
    g.nodes.append(helper.make_node("Split", [x.name, g.store(sizes)], names, axis=axis))
    a, b = (
        Tensor(n, changed(x, {axis: (k, k)}), x.is_exact) for n, k in zip(names, sizes, strict=True)
    )
    g.tensors.append(a)
    return b


@step
def gather(g, x):
    axis, shape = g.randrange(x.rank), g.choice([(), (1,), (3,), (2, 2)])
    indices = g.arrays.integers(-min(x.dims[axis]), min(x.dims[axis]), shape)
    dims = [*x.dims[:axis], *((n, n) for n in shape), *x.dims[axis + 1 :]]
    return Tensor(g.node("Gather", x, g.store(indices), axis=axis), dims, x.is_exact)


@step
def pad(g, x):
    axes, mode = g.axes(x)[:2], g.choice(["constant", "constant", "edge", "reflect"])
    most = 2 if mode != "reflect" else min(min(x.dims[axis]) for axis in axes) - 1
    amounts = [g.randint(0, min(most, 2)) for _ in 2 * axes]
    extra = [a + b for a, b in zip(amounts, amounts[len(axes) :], strict=False)]
    grown = {a: tuple(n + more for n in x.dims[a]) for a, more in zip(axes, extra, strict=True)}
    fill = g.store(g.choice([0, 0, 1.5]), np.float32)
    name = g.node("Pad", x, g.store(amounts), fill, g.store(axes), mode=mode)
    return Tensor(name, changed(x, grown), x.is_exact)


@step
def tile(g, x):
    counts = [g.choice([1, 1, 2]) for _ in x.dims]
    dims = [product([size, (n, n)]) for size, n in zip(x.dims, counts, strict=True)]
    return Tensor(g.node("Tile", x, g.store(counts)), dims, x.is_exact)


@step
def reduce(g, x):
    axes, keep = g.axes(x), g.randint(0, 1)
    op = g.choice(["ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"])
    dims = [ONE if a in axes else size for a, size in enumerate(x.dims) if keep or a not in axes]
    return Tensor(g.node(op, x, g.store(axes), keepdims=keep), dims, False)


@step
def along_axis(g, x):
    axis = g.randrange(x.rank)
    if g.random() < 0.3:
        return Tensor(g.node("CumSum", x, g.store(axis), reverse=g.randint(0, 1)), x.dims, False)
    return Tensor(g.node(g.choice(["Softmax", "LogSoftmax"]), x, axis=axis), x.dims, False)


@step
def normalize(g, x):
    if 1 in x.fixed_axes and g.random() < 0.6:
        count = x.dims[1][0]
        variance = g.store(g.arrays.uniform(0.5, 2, count), np.float32)
        statistics = g.normal(count), g.normal(count), g.normal(count), variance
        return Tensor(g.node("BatchNormalization", x, *statistics), x.dims, False)
    if x.rank - 1 in x.fixed_axes:
        affine = g.normal(x.dims[-1][0]), g.normal(x.dims[-1][0])
        return Tensor(g.node("LayerNormalization", x, *affine, epsilon=0.1), x.dims, False)
    return None


@step
def matmul(g, x):
    if x.rank > 1 and g.random() < 0.4:
        other = g.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        return Tensor(g.node("MatMul", x, other), [*x.dims[:-1], x.dims[-2]], False)
    if x.rank - 1 in x.fixed_axes:
        width = g.randint(1, 5)
        weights = g.normal(x.dims[-1][0], width)
        return Tensor(g.node("MatMul", x, weights), [*x.dims[:-1], (width, width)], False)
    return None


@step
@step
@step
def window(g, x):
    if not 3 <= x.rank <= 5:
        return None
    count = x.rank - 2
    op = g.choice(["Conv", "Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool"])
    widths, strides = [g.randint(1, 3) for _ in range(count)], g.choices([1, 1, 2], k=count)
    pads = [g.randrange(width) for width in 2 * widths]
    sizes = []
    for size, width, stride, a, b in zip(
        x.dims[2:], widths, strides, pads, pads[count:], strict=False
    ):
        if op == "ConvTranspose":
            sizes.append(tuple((n - 1) * stride + width - a - b for n in size))
        else:
            sizes.append(tuple((n + a + b - width) // stride + 1 for n in size))
    options = {"kernel_shape": widths, "strides": strides, "pads": pads}
    if op.endswith("Pool"):
        options |= {"count_include_pad": g.randint(0, 1)} if op == "AveragePool" else {}
        return Tensor(g.node(op, x, **options), [*x.dims[:2], *sizes], False)
    if 1 not in x.fixed_axes:
        return None
    channels = x.dims[1][0]
    groups, per_group = (
        g.choice([1, *(n for n in (1, 2, channels) if channels % n == 0)]),
        g.randint(1, 3),
    )
    shape = (groups * per_group, channels // groups) if op == "Conv" else (channels, per_group)
    bias = [g.normal(groups * per_group)] * g.randint(0, 1)
    name = g.node(op, x, g.normal(*shape, *widths), *bias, group=groups, **options)
    return Tensor(name, [x.dims[0], (groups * per_group,) * 2, *sizes], False)


@step
def resize(g, x):
    if x.rank != 4:
        return None
    scales = [1, 1, g.randint(1, 3), g.randint(1, 2)]
    name = g.node(
        "Resize", x, "", g.store(scales, np.float32), mode=g.choice(["nearest", "linear"])
    )
    return Tensor(
        name, [product([size, (n, n)]) for size, n in zip(x.dims, scales, strict=True)], False
    )


def random_graph(seed):
    """A model, and its inputs for two runs."""
    g = Builder(seed)
    g.tensors.append(g.input([g.size() for _ in range(g.choice([2, 3, 3, 4, 4, 4, 4, 5]))]))
    length = g.randint(3, g.choice([11, 11, 24]))
    while len(g.tensors) < length:
        usable = [x for x in g.tensors if x.rank]
        marks = [(part, len(part)) for part in (g.nodes, g.weights, g.inputs, g.tensors)]
        y = g.choice(STEPS)(g, usable[-1] if g.random() < 0.7 else g.choice(usable))
        if (
            y
            and y.rank <= 7
            and min(map(min, [ONE, *y.dims])) > 0
            and max(product(y.dims)) <= MAX_ELEMENTS
        ):
            g.tensors.append(y)
        else:
            for part, mark in marks:
                del part[mark:]

    def declared(x, dims):
        return helper.make_tensor_value_info(x.name, TensorProto.FLOAT, dims)

    read = {name for node in g.nodes for name in node.input}
    outputs = [declared(x, None) for x in g.tensors[1:] if x.name not in read or g.random() < 0.1]
    outputs = outputs or [declared(g.tensors[-1], None)]
    inputs = [declared(x, [a if a == b else f"n{a}{b}" for a, b in x.dims]) for x in g.inputs]
    graph = helper.make_graph(g.nodes, f"random{seed}", inputs, outputs, g.weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    runs = [
        {x.name: g.arrays.normal(size=[size[run] for size in x.dims]) for x in g.inputs}
        for run in range(2)
    ]
    return model, runs
