"""Generate text with a decoder that was exported to ONNX with its cache of keys and values.

    python examples/generate.py model.onnx tokenizer.json "Once upon a time" [--fixed]

One file holds a signature that reads the prompt and one that adds a token. They share the weights,
and the cache is a variable of the file, so the caller passes only tokens, positions and a mask.
Needs `tflconv[check]` and `tokenizers`.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import tflconv

CACHE = {"past_key_values.*": "present.*"}


def growing(source: Path) -> tflconv.Model:
    """The prompt may have any length, and the cache grows by a row with each token."""
    return tflconv.convert(source, signatures={"prefill": {}, "decode": {"new": 1}}, state=CACHE)


def fixed(source: Path, chunk: int, past: int) -> tflconv.Model:
    """Every size is fixed, as accelerators want it. The cache holds the newest `past` rows."""
    sizes = {"prefill": chunk, "decode": 1}
    signatures = {key: {"new": n, "past": past, "total": past + n} for key, n in sizes.items()}
    return tflconv.convert(source, signatures=signatures, state=CACHE)


def generate(
    model: tflconv.Model, prompt: Sequence[int], count: int, chunk: int = 0, past: int = 0
) -> Iterator[int]:
    """Greedy tokens. With fixed sizes, the mask hides the prompt's padding and the unused cache."""
    model.signature("reset")()
    mask, position = [0] * past, past

    def step(signature: str, tokens: Sequence[int], padding: int = 0) -> int:
        nonlocal mask, position
        mask = mask[-past:] + [0] * padding + [1] * len(tokens)
        # Some exports build their causal mask by comparing positions with rows of the cache, so
        # unused rows count as positions too. Rotary embeddings depend only on distances.
        start, position = position, position + padding + len(tokens)
        logits = model.signature(signature)(
            input_ids=[[0] * padding + list(tokens)],
            attention_mask=[mask],
            position_ids=[list(range(start, position))],
        )["logits"]
        return int(np.argmax(logits[0, -1]))

    chunk = chunk or len(prompt)
    token = step("prefill", prompt[:chunk], padding=max(chunk - len(prompt), 0))
    for known in prompt[chunk:]:
        token = step("decode", [known])
    yield token
    for _ in range(count - 1):
        yield (token := step("decode", [token]))


def main(
    source: Path,
    tokenizer: Path,
    prompt: str,
    count: int = 32,
    fixed_sizes: Annotated[bool, typer.Option("--fixed")] = False,
) -> None:
    from tokenizers import Tokenizer

    words = Tokenizer.from_file(str(tokenizer))
    sizes = {"chunk": 16, "past": 128} if fixed_sizes else {}
    model = fixed(source, **sizes) if fixed_sizes else growing(source)
    print(prompt + words.decode(list(generate(model, words.encode(prompt).ids, count, **sizes))))


if __name__ == "__main__":
    typer.run(main)
