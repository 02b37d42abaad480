"""Has vLLM's renderer use our template engine, and encode only the text that it has not seen.

vLLM still prepares the messages and the template's variables, and its own tokenizer still encodes
what is new. Each step is taken over only if probes show that it gives what vLLM's gives. This
serves every route that renders a prompt, so fallbacks gain too. It uses vLLM's internals, so it
runs only on the versions that the output hook does.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
import functools
import json
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from prometheus_client import Counter
from vllm import __version__ as vllm_version
from vllm.exceptions import VLLMValidationError
from vllm.renderers.chat_utils import load_chat_template
from vllm.renderers.hf import HfRenderer, resolve_chat_template

from tokenwire._calls.encoding import as_ids
from tokenwire._native import Encoder, Jinja
from tokenwire.vllm import _probes
from tokenwire.vllm._output_hook import is_checked

_STEPS = Counter(
    "tokenwire:prompt_steps", "Steps of making a prompt, by who took them.", ["step", "by"]
)
_NEW_TOKENS = Counter(
    "tokenwire:prompt_new_tokens", "Tokens of prompts that were not in the cache."
)

# The `cache_salt` of the request that is being rendered. vLLM does not tell its tokenizer.
_SALT: ContextVar[str] = ContextVar("salt")

# The arguments of `apply_chat_template` that are not variables of the template.
_OPTIONS = frozenset(
    """
    continue_final_message max_length padding return_assistant_tokens_mask return_dict
    return_tensors tokenize tokenizer_kwargs truncation
    """.split()  # noqa: SIM905
)
# Some tokenizers reserve thousands of special tokens that are all alike.
_MAX_PROBED_TOKENS = 256


class _EncodedIds(list[int]):
    """Ids that have come from the tokenizer, and not from a client."""

    __slots__ = ()


class Prompts:
    """Wraps the renderer's two steps. `templates` and `encoder` are what has passed its probes."""

    def __init__(self, renderer: Any, args: Any, cache_bytes: int) -> None:
        self.templates: dict[str, Jinja] = {}
        self.encoder: _CachingEncoder | None = None
        self._renderer = renderer
        tokenizer = renderer.tokenizer
        if not is_checked(vllm_version) or not hasattr(tokenizer, "backend_tokenizer"):
            return
        if type(renderer) is HfRenderer:
            self._probe_templates(load_chat_template(args.chat_template))
            self._wrap_template()
        encoder = _CachingEncoder(tokenizer, cache_bytes)
        if encoder.agrees_with(tokenizer):
            self.encoder = encoder
            self._wrap_tokenizer()
            self._wrap_validation(encoder.highest_id)

    def describe(self) -> str:
        """The line for the log at start-up."""
        template = (
            "renders the chat template" if self.templates else "leaves the chat template to vLLM"
        )
        ids = "caches the ids of prompts" if self.encoder else "leaves encoding to vLLM"
        return f"tokenwire {template}, and {ids}"

    def _probe_templates(self, given: str | None) -> None:
        tokenizer, config = self._renderer.tokenizer, self._renderer.model_config
        # A model may have a second template for requests with tools.
        sources = {
            resolve_chat_template(tokenizer, given, tools, model_config=config)
            for tools in (None, _probes.TOOLS)
        }
        for source in sources - {None}:
            with contextlib.suppress(ValueError):
                template = Jinja(source)
                if renders_alike(template, source, tokenizer):
                    self.templates[source] = template

    def _wrap_template(self) -> None:
        apply = self._renderer._apply_chat_template_async
        stand_in = _Rendering(self._renderer.tokenizer, self)

        def apply_ours(config: Any, _tokenizer: Any, *args: Any, **kwargs: Any) -> Any:
            return apply(config, stand_in, *args, **kwargs)

        self._renderer._apply_chat_template_async = apply_ours

    def _wrap_tokenizer(self) -> None:
        renderer = self._renderer
        # Since 0.36 the step also says whether it has truncated the prompt.
        tells_truncation = hasattr(renderer, "_tokenize_text_prompt_async")
        name = "_tokenize_text_prompt_async" if tells_truncation else "_tokenize_prompt_async"
        tokenize = getattr(renderer, name)

        async def tokenize_ours(prompt: Any, params: Any) -> Any:
            ids = await self._encode(prompt["prompt"], params)
            _STEPS.labels("encode", "vllm" if ids is None else "tokenwire").inc()
            if ids is None:
                return await tokenize(prompt, params)
            tokenized = {"prompt_token_ids": ids, **prompt}
            return (tokenized, False) if tells_truncation else tokenized

        for method in ("render_chat_async", "render_cmpl_async"):
            setattr(renderer, method, _noting_salt(getattr(renderer, method)))
        setattr(renderer, name, tokenize_ours)

    def _wrap_validation(self, highest_id: int) -> None:
        """Spares vLLM two passes over a prompt's ids, if it accepts all that the tokenizer has."""
        validate = self._renderer.validate_token_ids
        try:
            validate([0, highest_id])
        except VLLMValidationError:
            return

        def validate_others(ids: Any, **options: Any) -> None:
            if type(ids) is not _EncodedIds:
                validate(ids, **options)

        self._renderer.validate_token_ids = validate_others

    async def _encode(self, text: str, params: Any) -> list[int] | None:
        """The ids, unless vLLM has to truncate them, refuse them or say more about them."""
        salt = _SALT.get(None)
        wants_more = params.truncate_prompt_tokens is not None or params.return_token_offsets
        if self.encoder is None or salt is None or wants_more:
            return None
        run = functools.partial(
            asyncio.get_running_loop().run_in_executor, self._renderer._executor
        )
        try:
            return await run(
                self.encoder.encode, text, salt, params.add_special_tokens, params.max_input_tokens
            )
        except Exception:
            return None  # vLLM has its own words for a text that cannot be encoded.


def _noting_salt(render: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def noting(*args: Any, **kwargs: Any) -> Any:
        before = _SALT.set((kwargs.get("prompt_extras") or {}).get("cache_salt") or "")
        try:
            return await render(*args, **kwargs)
        finally:
            _SALT.reset(before)

    return noting


def _variables(tokenizer: Any, messages: Any, given: dict[str, Any]) -> dict[str, Any]:
    """What transformers gives a template."""
    defaults = {"tools": None, "documents": None, "add_generation_prompt": False}
    return {**tokenizer.special_tokens_map, **defaults, **given, "messages": messages}


def renders_alike(template: Jinja, source: str, tokenizer: Any) -> bool:
    """Whether each probe that we can render has transformers' text, and there is such a probe."""
    has_rendered = False
    for messages, given in _probes.conversations():
        try:
            ours = template.render(_variables(tokenizer, messages, given))
        except ValueError:
            continue  # Such a request would go to vLLM.
        try:
            theirs = tokenizer.apply_chat_template(
                messages, chat_template=source, tokenize=False, **given
            )
        except Exception:
            return False
        if ours != theirs:
            return False
        has_rendered = True
    return has_rendered


class _Rendering:
    """Stands in for the tokenizer while vLLM applies a chat template."""

    def __init__(self, tokenizer: Any, prompts: Prompts) -> None:
        self._tokenizer, self._prompts = tokenizer, prompts

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokenizer, name)

    def apply_chat_template(self, **kwargs: Any) -> Any:
        text = self._render(**kwargs)
        _STEPS.labels("template", "vllm" if text is None else "tokenwire").inc()
        return self._tokenizer.apply_chat_template(**kwargs) if text is None else text

    def _render(self, conversation: Any, chat_template: str, **given: Any) -> str | None:
        template = self._prompts.templates.get(chat_template)
        has_options = any([given.pop(name) for name in _OPTIONS & given.keys()])  # noqa: C419
        # transformers checks documents, and refuses other messages than the conversation's.
        needs_checks = not conversation or given.get("documents") or "messages" in given
        if template is None or has_options or needs_checks:
            return None
        try:
            text = template.render(_variables(self._tokenizer, conversation, given))
            # Our engine replaces a lone surrogate, where vLLM refuses the request.
            if "\ufffd" in text or "\\ufffd" in text:
                json.dumps([conversation, given], ensure_ascii=False).encode()
        except (TypeError, ValueError):
            return None
        return text


class _CachingEncoder:
    """The cache of segments, in front of a copy of vLLM's tokenizer, which may be fastokens'."""

    def __init__(self, tokenizer: Any, cache_bytes: int) -> None:
        # transformers sets the truncation of its own copy for each call.
        self._backend = copy.deepcopy(tokenizer.backend_tokenizer)
        self._backend.no_truncation()
        self._backend.no_padding()
        added = self._backend.get_added_tokens_decoder()
        self._special = sorted((it for it in added.values() if it.special), key=_is_plain)
        # A later segment gets this token before it, since some tokenizers add a space at the start.
        self._lead = self._special[-1].content if self._special else ""
        described = [(it.content, id, it.special, it.lstrip, it.rstrip) for id, it in added.items()]
        self._cache = Encoder(described, self._encode_segments, True, cache_bytes)
        self._count: Callable[[int], None] = lambda _: None
        # What the tokenizer puts around a text if it is asked to, such as BOS.
        bare, whole = (tokenizer("a", add_special_tokens=it)["input_ids"] for it in (False, True))
        start = whole.index(bare[0])
        self._before, self._after = whole[:start], whole[start + len(bare) :]
        self.highest_id: int = max(tokenizer.get_vocab().values())
        # Picking from these is several times as fast as making an object for each id.
        self._integers = np.arange(self.highest_id + 1).astype(object)

    def agrees_with(self, tokenizer: Any) -> bool:
        """Whether every probe gets the ids that `tokenizer` gives it."""
        special = [it.content for it in self._special[:_MAX_PROBED_TOKENS]]
        agrees = all(
            self.encode(text, "", adds, None)
            == tokenizer(text, add_special_tokens=adds)["input_ids"]
            for text in _probes.texts(special)
            for adds in (False, True)
        )
        self._count = _NEW_TOKENS.inc
        return agrees

    def encode(
        self, text: str, salt: str, adds_special: bool, most: int | None
    ) -> list[int] | None:
        """The ids of a prompt, or `None` if there are more than `most`."""
        if not text.isascii():
            text.encode()  # This raises for a lone surrogate, which the cache would replace.
        ids: list[int] = self._integers.take(as_ids(self._cache.encode(text, salt))).tolist()
        if adds_special:
            ids = self._before + ids + self._after
        return _EncodedIds(ids) if most is None or len(ids) <= most else None

    def _encode_segments(self, segments: list[tuple[str, str, bool]]) -> list[list[int]]:
        texts = [self._lead + text if place == "later" else text for text, place, _ in segments]
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        found = [
            encoding.ids[1 if place == "later" else 0 :]
            for encoding, (_, place, _) in zip(encodings, segments, strict=True)
        ]
        self._count(sum(map(len, found)))
        return found


def _is_plain(token: Any) -> bool:
    """Whether a special token is found whatever stands beside it, and takes none of that in."""
    return not (token.lstrip or token.rstrip or token.single_word or token.normalized)
