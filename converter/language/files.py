"""The tokenizer and the settings that are published with a language model."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tflconv.schema.litertlm import Sampler
from tflconv.support.diagnostics import ConversionError, bad_option, refusal, warn
from tflconv.support.files import PathLike, map_file
from tflconv.support.foreign import placeholder
from tflconv.support.texts import read_text

_TOKENIZER, _TEMPLATE = "tokenizer.json", "chat_template.jinja"
#: What configurations call the number of positions that a model was trained for.
_POSITIONS = ["max_position_embeddings", "n_positions", "max_seq_len", "context_length"]
#: What transformers samples from, unless it is told otherwise.
_TOP_K = 50


class ModelFiles:
    """Read from `folder`, or else from the model's own or the one above it."""

    def __init__(self, model: Path | None, folder: PathLike | None) -> None:
        beside = [Path(os.path.abspath(model)).parent] if model else []
        named = Path(folder).expanduser() if folder else None
        if named and named.name == _TOKENIZER and named.is_file():
            named = named.parent
        places = [named] if named else [*beside, *(each.parent for each in beside)]
        home = next((place for place in places if (place / _TOKENIZER).is_file()), None)
        if home is None:
            raise _no_tokenizer(places, bool(named))
        self._home, self._folders = home, [home, *beside] if named else [*beside, home]
        #: Every file that has been read.
        self.paths: list[Path] = []
        self._tokenizer = self._json(_TOKENIZER, [home])
        if not isinstance(_at(self._tokenizer, "model", "vocab"), dict | list):
            raise self._malformed(_TOKENIZER, "it has no vocabulary")
        self._words = self._json("special_tokens_map.json") | self._json("tokenizer_config.json")
        self._generation = self._json("generation_config.json")
        config, genai = self._json("config.json"), self._json("genai_config.json")
        found = [_at(config, "text_config"), config, _at(genai, "model")]
        self._configs = [each for each in found if isinstance(each, dict)]
        self.template = self._template()

    def _find(self, name: str, folders: list[Path] | None = None) -> Path | None:
        for folder in folders or self._folders:
            if (path := folder / name).is_file():
                self.paths.append(path.absolute())
                return path
        return None

    def _json(self, name: str, folders: list[Path] | None = None) -> dict[str, Any]:
        if not (path := self._find(name, folders)):
            return {}
        try:
            try:
                found = json.loads(path.read_bytes())
            except (OSError, UnicodeDecodeError):
                found = json.loads(read_text(path, "file", is_verbatim=True))
        except (ValueError, RecursionError) as error:
            if kind := placeholder(map_file(path)):
                raise refusal(f"'{path}' is {kind[0]}", kind[1]) from None
            raise self._malformed(str(path), f"it is not valid JSON: {error}") from None
        if not isinstance(found, dict):
            raise self._malformed(str(path), "it holds no JSON object")
        return found

    def _malformed(self, name: str, cause: str) -> ConversionError:
        return refusal(f"'{name}' cannot be used: {cause}", "download or save it again")

    def _template(self) -> str | None:
        if path := self._find(_TEMPLATE):
            return read_text(path, "chat template", is_verbatim=True) or None
        found = self._words.get("chat_template")
        found = found or self._json("chat_template.json").get("chat_template")
        if isinstance(found, list):
            named = {_at(each, "name"): _at(each, "template") for each in found}
            found = named.get("default", found)
        if found and not isinstance(found, str):
            cause = "tokenizer_config.json has no default chat template"
            raise refusal(cause, f"save the one to use as {_TEMPLATE} beside it")
        return found or None

    def tokenizer(self) -> bytes:
        """transformers ignores a stored truncation and padding, which the engine would obey."""
        plain = self._tokenizer | {"truncation": None, "padding": None}
        text = json.dumps(plain, ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="backslashreplace")

    @property
    def vocabulary_size(self) -> int:
        """Without added tokens, which some models have no rows for."""
        return len(self._tokenizer["model"]["vocab"])

    @property
    def special_tokens(self) -> dict[str, str]:
        """The variables of a template, such as `bos_token`."""
        extra = self._words.get("extra_special_tokens")
        given = self._words | (extra if isinstance(extra, dict) else {})
        texts = {k: _at(v, "content") or v for k, v in given.items() if k.endswith("_token")}
        return {k: v for k, v in texts.items() if isinstance(v, str) and k.isidentifier()}

    @property
    def positions(self) -> int | None:
        limits = (config.get(key) for config in self._configs for key in _POSITIONS)
        return next((n for n in limits if type(n) is int and n > 0), None)

    def stop_tokens(self) -> tuple[int, ...]:
        for config in (self._generation, *self._configs):
            if (given := config.get("eos_token_id")) not in (None, []):
                ids = given if isinstance(given, list) else [given]
                if not all(type(token) is int and token >= 0 for token in ids):
                    raise refusal(f"eos_token_id is {given!r:.80}", "give the ids of tokens")
                return tuple(dict.fromkeys(ids))
        if (token := self._id_of(self.special_tokens.get("eos_token"))) is None:
            hint = 'add a generation_config.json with {"eos_token_id": ID}'
            raise refusal(f"no file in '{self._home}' names the token that ends an answer", hint)
        return (token,)

    def _id_of(self, text: str | None) -> int | None:
        vocabulary = self._tokenizer["model"]["vocab"]
        if isinstance(vocabulary, list):
            vocabulary = {_at(entry, 0): index for index, entry in enumerate(vocabulary)}
        added = self._tokenizer.get("added_tokens") or ()
        found = ({_at(x, "content"): _at(x, "id") for x in added}).get(text, vocabulary.get(text))
        return found if type(found) is int else None

    def start_tokens(self) -> tuple[int, ...]:
        """What the tokenizer puts before a text, which the engine leaves out.

        The engine puts these before a chat too, whose template writes its own.
        """
        if self.template:
            return ()
        pieces = list(_pieces(self._tokenizer.get("post_processor")))
        if None not in pieces:
            return ()
        if pieces[-1] is not None:
            warn("the tokenizer ends each text with a token, which the engine leaves out")
        return tuple(token for token in pieces[: pieces.index(None)] if token is not None)

    def sampler(self) -> Sampler | None:
        """The engine is greedy without one."""
        given = self._generation
        if given.get("do_sample") is not True:
            return None
        numbers = {k: v for k, v in given.items() if type(v) in (int, float) and v > 0}
        top_p, temperature = (float(numbers.get(key, 1)) for key in ("top_p", "temperature"))
        return Sampler(int(numbers.get("top_k", _TOP_K)), top_p, temperature)


def _at(value: Any, *keys: str | int) -> Any:
    """An entry of nested JSON, or None if it has another form."""
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def _pieces(processor: Any) -> Iterator[int | None]:
    """The ids that a post-processor gives, with None for those of the text."""
    for each in _at(processor, "processors") or ():
        yield from _pieces(each)
    for piece in _at(processor, "single") or ():
        name = _at(piece, "SpecialToken", "id")
        yield from _at(processor, "special_tokens", name, "ids") or () if name else [None]
    if _at(processor, "cls"):
        yield from (_at(processor, "cls", 1), None, _at(processor, "sep", 1))


def _no_tokenizer(places: list[Path], is_named: bool) -> ConversionError:
    hint = "name the folder that has it with --tokenizer"
    if any(
        (place / name).exists() for place in places for name in ("tokenizer.model", "vocab.json")
    ):
        hint = "make it with transformers: AutoTokenizer.from_pretrained(DIR).save_pretrained(DIR)"
    if is_named:
        return bad_option(f"--tokenizer: there is no {_TOKENIZER} in '{places[0]}'", hint)
    where = "beside the model or one folder up" if places else "beside a model that is no file"
    return refusal(f"a .litertlm file needs a {_TOKENIZER}, and there is none {where}", hint)
