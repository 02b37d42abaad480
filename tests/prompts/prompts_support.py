"""Model folders with tiny tokenizers, and seeded conversations with awkward values."""

import json
import tempfile
import warnings
from functools import cache
from pathlib import Path

import tokenwire as tw

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# A template of our own in the manner of Hermes, which drops reasoning before the last question.
WITH_TOOLS = """\
{%- if tools %}<|im_start|>tools
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}<|im_end|>
{% endif %}
{%- set last = namespace(user=-1) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set last.user = loop.index0 %}{% endif %}{% endfor %}
{%- for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content and loop.index0 > last.user %}<think>{{ m.reasoning_content }}</think>{% endif %}
{{- m.content }}
{%- for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}
<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""  # noqa: E501
HELLO = {"role": "user", "content": "Hi"}
_FOLDERS = tempfile.TemporaryDirectory()


def added_token(id, text, **flags):
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": id, "content": text, "special": True} | plain | flags


def byte_tokenizer(special):
    """A tokenizer in which each byte is its own id, and the special tokens follow from 256 on."""
    decoders = [{"type": "ByteFallback"}, {"type": "Fuse"}]
    model = {"type": "BPE", "merges": [], "byte_fallback": True}
    return dict.fromkeys(["normalizer", "pre_tokenizer", "post_processor"]) | {
        "version": "1.0",
        "added_tokens": [added_token(id, text) for id, text in enumerate(special, 256)],
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": model | {"vocab": {f"<0x{byte:02X}>": byte for byte in range(256)}},
    }


def folder_of(**files):
    """A new folder. A file's name is its keyword, and JSON unless it has an extension."""
    folder = Path(tempfile.mkdtemp(dir=_FOLDERS.name))
    for name, content in files.items():
        is_json = "." not in name
        text = json.dumps(content) if is_json else content
        (folder / (f"{name}.json" if is_json else name)).write_text(text, "utf-8", newline="")
    return folder


def renderer_of(source=CHATML, special=("<|im_start|>", "<|im_end|>"), tokens=None, **options):
    config = {"chat_template": source} | (tokens or {})
    folder = folder_of(tokenizer=byte_tokenizer(special), tokenizer_config=config)
    return tw.Renderer.from_pretrained(folder, **options)


@cache
def real_renderer(template, **options):
    """One of `CHAT_TEMPLATES`, before a tokenizer that has only its end tokens and BOS."""
    tokens = {"bos_token": template.bos_token, "eos_token": template.eos_token}
    special = [it for it in dict.fromkeys([*tokens.values(), *template.other_stops.split()]) if it]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return renderer_of(template.source, special, tokens, **options)


def chat(*messages, **fields):
    body = {"model": "m", "messages": list(messages or [HELLO])} | fields
    return tw.parse_request(json.dumps(body))


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(id, name="read", arguments='{"path": "a"}'):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def function(name="read", **properties):
    schema = {"type": "object", "properties": properties or {"path": {"type": "string"}}}
    return {
        "type": "function",
        "function": {"name": name, "description": "Reads.", "parameters": schema},
    }


_ODD_TEXT = [
    " ",
    "\n",
    "\n\n",
    "\t",
    "\r\n",
    "\x1c",
    "\x85",
    "\xa0",
    "\u2028",
    "\u200d",
    "\x7f",
    "\0",
]
_ODD_TEXT += [
    "'",
    '"',
    "\\",
    "<b>",
    "&amp;",
    "{{ x }}",
    "{% y %}",
    "é",
    "水",
    "🌊",
    "ß",
    "İ",
    "None",
]
_ODD_VALUES = [None, True, False, 0, -3, 10**25, 2.0, -0.0, 1.5, 1e-7, 1e16, 1.5e300, 0.1 + 0.2]


class Conversations:
    """Conversations in the form that transformers documents, where arguments are objects. Each
    text has a word of its own in `words`, by which it can be found in a prompt."""

    def __init__(self, rng):
        self.rng, self.words = rng, []

    def odd(self):
        return "".join(self.rng.choices(_ODD_TEXT, k=self.rng.randrange(4)))

    def text(self):
        self.words.append(f"word{len(self.words)}z")
        return f"{self.odd()}{self.words[-1]}{self.odd()}"

    def value(self, depth=2):
        match self.rng.randrange(4 if depth else 2):
            case 0:
                return self.rng.choice(_ODD_VALUES)
            case 1:
                return self.odd()
            case 2:
                return [self.value(depth - 1) for _ in range(self.rng.randrange(3))]
        keys = self.rng.sample(["b", "A", "items", "é'", "type"], self.rng.randrange(3))
        return {key: self.value(depth - 1) for key in keys}

    def schema(self, depth=2):
        kinds = ["string", "integer", "number", "boolean", *["array", "object"] * depth]
        schema = {"type": self.rng.choice(kinds), "description": f"It{self.odd()}"}
        if schema["type"] == "array" and self.rng.random() < 0.8:
            schema["items"] = self.schema(depth - 1)
        elif schema["type"] == "object" and self.rng.random() < 0.8:
            schema |= {"properties": {"inner": self.schema(depth - 1)}, "required": ["inner"]}
        extras = {"enum": ["a", "B's"], "default": self.value(1), "minimum": 1e-7, "nullable": True}
        extras |= {"type": [schema["type"], "null"], "anyOf": [{"type": "string"}]}
        return schema | {key: it for key, it in extras.items() if self.rng.random() < 0.1}

    def tool(self, name):
        properties = {key: self.schema() for key in self.rng.sample(["path", "Max", "b"], 2)}
        schema = {"type": "object", "properties": properties, "required": list(properties)[:1]}
        defined = {"name": name, "description": f"Does{self.odd()}", "parameters": schema}
        return {"type": "function", "function": defined}

    def make(self, has_tools):
        """The messages and the tools."""
        rng, self.words = self.rng, []
        tools = [self.tool(name) for name in ("read", "plan_trip")] if has_tools else None
        messages = [say("system", self.text())] if rng.random() < 0.5 else []
        for rest in range(rng.randrange(1, 4), 0, -1):
            messages.append(say("user", self.text()))
            for _ in range(rng.randrange(3) if has_tools else 0):
                messages += self.round()
            if rest > 1:
                messages.append(say("assistant", self.text()) | self.reasoning())
        return messages, tools

    def reasoning(self):
        # The key that a template reads is not known here, so all the usual ones are given.
        keys = ["reasoning_content", "reasoning", "thinking"] if self.rng.random() < 0.3 else []
        return dict.fromkeys(keys, f"Hm{self.odd()}")

    def round(self):
        rng, calls = self.rng, []
        for _ in range(rng.choice([1, 1, 2])):
            arguments = {"path": self.text(), "b": self.value(), "Max": self.value(0)}
            calls.append(
                call(f"c{rng.randrange(10**8):08}", rng.choice(["read", "plan_trip"]), arguments)
            )
        content = self.text() if rng.random() < 0.3 else ""
        results = [
            say("tool", self.text(), tool_call_id=it["id"], name=it["function"]["name"])
            for it in calls
        ]
        return [say("assistant", content, tool_calls=calls) | self.reasoning(), *results]


def with_text_arguments(messages):
    """The messages as a client sends them."""
    sent = json.loads(json.dumps(messages))
    for each in (call for message in sent for call in message.get("tool_calls", ())):
        arguments = each["function"]["arguments"]
        each["function"]["arguments"] = json.dumps(arguments, ensure_ascii=False)
    return sent
