"""Text as MediaPipe gives it: ids, a mask and segment ids, each int32 of [1, length]."""

import re
from functools import partial

import numpy as np

from tflconv.apps.fitting import Fitting, Input, listed
from tflconv.apps.vocabulary import read_vocabulary
from tflconv.export.labels import labels_file
from tflconv.ir.build import cast
from tflconv.ir.dims import Dims
from tflconv.ir.node import Param, Value
from tflconv.ir.ops.elementwise import Add, Cast, Equal, Less, NotEqual, Select
from tflconv.ir.ops.indexing import Gather
from tflconv.ir.types import Type, i32
from tflconv.support.diagnostics import bad_option

_VOCABULARY_FILE = "vocab.txt"
#: MediaPipe's name for each input, and what exporters call it. The first that matches counts.
_ROLES = {"mask": "mask", "segment_ids": "type|segment", "ids": "^(?!.*pos).*(ids|token)"}
#: No table of token types is longer.
_MOST_SEGMENTS = 16
#: Tables are padded to a round size, by fewer rows than this.
_MOST_PADDING = 1024


def token_shapes(fitting: Fitting) -> dict[str, Dims]:
    """A length that one input fixes is that of all."""
    inputs = [fitting.source.inputs[name] for name in _roles(fitting).values()]
    fixed = [x.shape[1] for x in inputs if isinstance(x.shape[1], int)]
    return {k: (1, fixed[0] if fixed else x.shape[1]) for k, x in fitting.source.inputs.items()}


def take_tokens(fitting: Fitting) -> None:
    roles, inputs = _roles(fitting), fitting.source.inputs
    ids = inputs[roles["ids"]]
    _pack_vocabulary(fitting, roles["ids"])
    for role in ("ids", "mask", "segment_ids"):
        metadata = {"name": role}
        if name := roles.get(role):
            param = Param(Type(i32, inputs[name].shape), name)
            widen, narrow = partial(cast, dtype=inputs[name].dtype), partial(np.asarray, dtype="i4")
            fitting.inputs.append(Input(param, widen, narrow, name, metadata))
        else:
            param = Param(Type(i32, ids.shape), fitting.free_name(role))
            zeros = partial(np.zeros_like, dtype="i4")
            fitting.inputs.append(Input(param, None, zeros, roles["ids"], metadata))
            fitting.added.append(
                f"the input '{param.name}', which MediaPipe needs and nothing reads"
            )
    fitting.mask = roles.get("mask")
    if isinstance(length := ids.shape[1], int):
        fitting.assumed.append(f"text is cut to {length} tokens, and padded with id 0")
        if not fitting.mask:
            _pad_without_mask(fitting, roles["ids"])
    else:
        fitting.assumed.append("no text is too long for the model; --shape makes MediaPipe cut it")


def _pad_without_mask(fitting: Fitting, ids: str) -> None:
    x = fitting.source.inputs[ids]
    users = fitting.source.function.users()[x]
    # A test for less than 0 only wraps negative indices.
    finds_padding = any(
        isinstance(op, Equal | NotEqual) or (isinstance(op, Less) and op.b is x) for op in users
    )
    if not finds_padding and (ids in fitting.options.shape or fitting.options.dim):
        cause = "MediaPipe pads text to a fixed length, and the model takes no mask to ignore that"
        raise fitting.refusal(cause, "leave out --shape and --dim, or export it with its mask")
    fitting.assumed.append("the model, which takes no mask, expects that padding")
    fitting.mask = ids


def _roles(fitting: Fitting) -> dict[str, str]:
    """The source's input for each of MediaPipe's that it has: by name, or else by its use."""
    inputs, roles = fitting.source.inputs, dict[str, str]()
    tables = _table_sizes(fitting)
    for name, x in inputs.items():
        role = next((k for k, words in _ROLES.items() if re.search(words, name.lower())), None)
        if role is None and "pos" not in name.lower():
            rows = tables.get(x)
            role = "mask" if rows is None else "ids" if rows > _MOST_SEGMENTS else "segment_ids"
            fitting.assumed.append(f"'{name}' is MediaPipe's {role}, by how the model uses it")
        if role and x.rank == 2:
            roles[role] = name
    if len(roles) < len(inputs) or "ids" not in roles:
        raise fitting.refusal(
            f"the app gives ids, a mask and token types, and the model takes {listed(inputs)}",
            "export it with input_ids, and with attention_mask and token_type_ids if it has them",
        )
    return roles


def _table_sizes(fitting: Fitting) -> dict[Value, int]:
    """For values that end up as indices of an embedding, its number of rows."""
    sizes: dict[Value, int] = {}
    for node in reversed(fitting.source.function.nodes):
        is_lookup = isinstance(node, Gather) and node.x.is_constant and node.axis == 0
        if is_lookup and isinstance(rows := node.operands[0].shape[0], int):
            sizes[node.operands[1]] = rows
        if node in sizes and (node.moves_only or isinstance(node, Cast | Select | Add)):
            sizes |= dict.fromkeys(node.operands, sizes[node])
    return sizes


def _pack_vocabulary(fitting: Fitting, ids: str) -> None:
    if fitting.options.vocabulary is None:
        hint = "give the model's vocab.txt or tokenizer.json with --vocabulary"
        raise fitting.refusal("MediaPipe tokenizes the text, and needs the tokens", hint)
    tokens = read_vocabulary(fitting.options.vocabulary)
    rows = _table_sizes(fitting).get(fitting.source.inputs[ids], len(tokens))
    if not 0 <= rows - len(tokens) < _MOST_PADDING:
        cause = f"--vocabulary has {len(tokens)} tokens, and the model has a table of {rows}"
        raise bad_option(cause, "give the vocabulary that this model was trained with")
    if rows > len(tokens):
        fitting.assumed.append(f"the last {rows - len(tokens)} of the model's tokens are unused")
    fitting.files[_VOCABULARY_FILE] = labels_file(tokens)
    stored = {"vocab_file": [{"name": _VOCABULARY_FILE, "type": "VOCABULARY"}]}
    fitting.metadata["input_process_units"] = [{"options": ("BertTokenizerOptions", stored)}]
    fitting.parser_version = "1.1.0"
    fitting.assumed.append("the app strips accents, and lowers letters beyond ASCII, beforehand")
