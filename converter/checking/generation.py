"""Judge a `.litertlm` file by what it generates in the engine, beside its source."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import TemplateError

from tflconv.checking.compare import CheckReport, OutputError, Run
from tflconv.checking.precision import file_schemes
from tflconv.frontends.sources import Source
from tflconv.frontends.tflite.tables import read_tables
from tflconv.ir.types import Array, f16
from tflconv.language.bundle import Bundle, require_tokenizers
from tflconv.language.signatures import DECODE
from tflconv.language.template import chat, common_start
from tflconv.pipeline import Conversion
from tflconv.runtime.engine_runner import Engine
from tflconv.runtime.onnx_runner import OnnxRuntime
from tflconv.runtime.process import RunError, Runtime, require
from tflconv.schema.litertlm import model_section
from tflconv.support.diagnostics import bad_option
from tflconv.support.files import PathLike, map_file
from tflconv.support.texts import read_text

_TOKENS = 16
#: In logits: how far apart two tokens tie, and what a rounded file's tokens may lose on average.
_TIE, _ROUNDED_LOSS = 0.002, 1.0
#: A token that the source ranks lower than this is no rounding error.
_CANDIDATES = 4096
_QUESTION = "What is the capital of France?"
_RULE, _REQUEST = "Answer in few words.", "Ein Café für 3 €?\nName two rivers"
_STORY = "The ferry left at dawn, and by noon we had passed three islands and one lighthouse."
#: More than the largest prefill, and no multiple of the smallest.
_LONG = 150


class _Prompt(NamedTuple):
    #: None for a model without a template.
    messages: list[dict[str, str]] | None
    text: str
    ids: list[int]


def require_engine() -> None:
    require(Engine, OnnxRuntime)
    require_tokenizers()


def prompts_in(path: PathLike) -> list[str]:
    lines = read_text(path, "file of prompts", is_verbatim=True).split("\n")
    if not (prompts := [line for line in lines if line.strip()]):
        raise bad_option(f"there is no prompt in '{path}'", "write one on each line")
    return prompts


def check_generation(path: Path, conversion: Conversion, prompts: Any) -> CheckReport:
    """`prompts`, a list or a file with one on each line, take the place of the usual ones."""
    require_engine()
    texts = prompts_in(prompts) if isinstance(prompts, str | os.PathLike) else prompts or ()
    if not (isinstance(texts, list | tuple) and all(isinstance(x, str) and x for x in texts)):
        raise bad_option("a language model is checked on prompts", "give a list of texts")
    assert conversion.bundle
    source, function = (
        conversion.entries[DECODE].source,
        conversion.bundle.decoder.signature.function,
    )
    schemes = file_schemes(read_tables(model_section(map_file(path))))
    rounds = bool(conversion.quantized or schemes) or any(x.dtype is f16 for x in function.nodes)
    runs = _runs(path, conversion.bundle, source, rounds, texts)
    return CheckReport(runs, None, [], [path, *conversion.files])


def _runs(
    path: Path, bundle: Bundle, source: Source, is_rounded: bool, texts: Sequence[str]
) -> list[Run]:
    with Runtime() as engine, Runtime() as reference:
        reference.load(OnnxRuntime, source.path, source.unsaved)
        trial, runs = _Trial(bundle, engine, reference, is_rounded), []
        for number, prompt in enumerate(trial.prompts(texts), 1):
            shapes, name = {"tokens": [1, len(prompt.ids)]}, f"prompt {number}"
            try:
                if number == 1 or not engine.is_alive:
                    engine.load(Engine, path, threads=1)
                runs.append(Run(shapes, list(trial.verdicts(prompt)), signature=name))
            except RunError as error:
                runs.append(Run(shapes, [], str(error), name))
    return runs


class _Trial:
    def __init__(self, bundle: Bundle, engine: Runtime, reference: Runtime, rounds: bool) -> None:
        self._bundle, self._engine, self._reference = bundle, engine, reference
        self._words: Any = bundle.encoder()
        self._rounds = rounds

    def _prompt(self, text: str, system: str | None = None) -> _Prompt:
        if not (template := self._bundle.template):
            ids = [*self._bundle.settings.start_tokens, *self._ids(text)]
            return _Prompt(None, text, ids)
        text = template.render(messages := chat(text, system=system))
        return _Prompt(messages, text, self._ids(text))

    def _ids(self, text: str) -> list[int]:
        return list(self._words.encode(text, add_special_tokens=False).ids)

    def prompts(self, texts: Sequence[str]) -> list[_Prompt]:
        if texts:
            return [*map(self._prompt, texts)]
        room, found = self._bundle.settings.context - 2 * _TOKENS, [self._prompt(_QUESTION)]
        with suppress(TemplateError):  # some take no system message
            found.append(self._prompt(_REQUEST, _RULE))
        story = islice(cycle(self._ids(f" {_STORY}")), max(min(_LONG, room - len(found[0].ids)), 0))
        found.append(self._prompt(self._words.decode(list(story)).strip() or "A"))
        fitting = [each for each in found if len(each.ids) <= room]
        return fitting or [min(found, key=lambda each: len(each.ids))]

    def _source(self, ids: list[int], outputs: dict[str, Array]) -> Array:
        """The logits of the next token. `outputs` carries the caches on."""
        decoder = self._bundle.decoder
        for chunk in [[token] for token in ids] if decoder.chunk_sizes == (1,) else [ids]:
            results = self._reference.run(decoder.feeds(chunk, outputs))
            outputs.update(zip(decoder.signature.output_names, results, strict=True))
        scores = outputs[decoder.logits]
        return np.asarray(scores.reshape(-1, scores.shape[-1])[-1], np.float64)

    def verdicts(self, prompt: _Prompt) -> Iterator[OutputError]:
        if prompt.messages:
            yield _same("template", self._engine.ask(Engine.prompt, prompt.messages), prompt.text)
        count = max(min(_TOKENS, self._bundle.settings.context - len(prompt.ids) - 1), 1)
        answer = self._answer(prompt, count)
        losses = list(islice(self._losses(prompt.ids, answer.lstrip()), count))
        agreed = sum(loss <= _TIE for loss in losses)
        remark = f"{agreed} of {len(losses)} tokens are the source's choice, in {answer[:60]!r}"
        if not np.isfinite(losses).all():
            yield OutputError("answer", False, None, None, f"the source would not give {answer!r}")
            return
        passed = np.mean(losses) <= _ROUNDED_LOSS if self._rounds else agreed == len(losses)
        yield OutputError("answer", bool(passed), max(losses), 1 - agreed / len(losses), remark)

    def _answer(self, prompt: _Prompt, count: int) -> str:
        """A chat must also take a second turn, where that has room."""
        if not prompt.messages:
            return self._engine.ask(Engine.complete, prompt.text, count)
        *before, last = prompt.messages
        has_room = 2 * (len(prompt.ids) + 2 * _TOKENS) <= self._bundle.settings.context
        turns = [last, last] if has_room else [last]
        return self._engine.ask(Engine.answer, before, turns, count)[0]

    def _losses(self, prompt: list[int], answer: str) -> Iterator[float]:
        """How much less likely than its own choice the source finds each token of `answer`.

        The engine gives only text, so its token is taken to be the likeliest that spells that.
        """
        tokens: list[int] = []
        carried: dict[str, Array] = {}
        stops = self._bundle.settings.stop_tokens
        while not tokens or tokens[-1] not in stops:
            scores = self._source(tokens[-1:] or prompt, carried)
            ranked = np.argsort(-scores)[:_CANDIDATES].tolist()
            token = next((x for x in ranked if self._continues(tokens, x, answer)), None)
            if token is None:
                yield np.inf
                return
            tokens.append(token)
            yield float(scores[ranked[0]] - scores[token])

    def _continues(self, tokens: list[int], token: int, answer: str) -> bool:
        is_stop = token in self._bundle.settings.stop_tokens
        ids = tokens if is_stop else [*tokens, token]
        text = self._words.decode(ids, skip_special_tokens=False).lstrip()
        # The engine holds half a character back.
        whole = text.rstrip("\ufffd")
        if not answer.startswith(whole):
            return False
        rest = answer[len(whole) :]
        if is_stop:
            return not rest.strip("\ufffd")
        return whole == text or not rest or not rest[0].isascii()


def _same(name: str, got: str, wanted: str) -> OutputError:
    if got == wanted:
        return OutputError(name, True, None, None, "the same")
    start = max(len(common_start(got, wanted)) - 20, 0)
    cause = f"it has {got[start:][:80]!r} where the source has {wanted[start:][:80]!r}"
    return OutputError(name, False, None, None, cause)
