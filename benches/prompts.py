"""From a body's bytes to a prompt's ids, and to the next turn of an episode.

python benches/prompts.py

The model is Qwen3's template before SmolLM2's vocabulary, with Qwen's added tokens. The text is
this project's source, which an agent reads through its tools. transformers needs `tokenizers` 0.23,
so `make bench` runs this twice, and each run has the peers that its environment has.
"""

import json
import math
import random
import sys
import tempfile
import time
from importlib.metadata import version
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import msgspec
import numpy as np
import tokenizers
from huggingface_hub import hf_hub_download

import tokenwire as tw
import workloads

sys.path.append(str(workloads.ROOT / "tests"))
from chat_templates import CHAT_TEMPLATES, compiled

# The tokens of a conversation, and its messages.
SIZES = {2_000: 6, 100_000: 200, 1_000_000: 1000}
BYTES_A_TOKEN = 3.4
EPISODE_SIZE = 60_000, 120
ADDED = [
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
    "<think>",
    "</think>",
]
TEMPLATE = next(it for it in CHAT_TEMPLATES if it.name == "trl-qwen3").source


def model_folder(folder):
    described = json.loads(Path(hf_hub_download(workloads.MODEL, "tokenizer.json")).read_bytes())
    like = described["added_tokens"][0] | {"special": False}
    first = len(described["model"]["vocab"])
    described["added_tokens"] += [
        like | {"id": id, "content": it} for id, it in enumerate(ADDED, first)
    ]
    config = {"chat_template": TEMPLATE, "eos_token": "<|im_end|>"}
    (folder / "tokenizer.json").write_text(json.dumps(described))
    (folder / "tokenizer_config.json").write_text(
        json.dumps(config | {"tokenizer_class": "PreTrainedTokenizerFast"})
    )
    return folder


class Traffic:
    """Agents' conversations, in which no text comes twice."""

    def __init__(self, tokens, messages):
        files = sorted(
            [*workloads.ROOT.glob("python/**/*.py"), *workloads.ROOT.glob("rust/core/src/**/*.rs")]
        )
        self.source = (
            "".join(it.read_text() for it in files)
            .replace("<|", "<")
            .replace("think>", "")
            .replace("tool_call>", "")
            .replace("tool_response>", "")
        )
        self.rng, self.serial, self.rounds = random.Random(0), count(), messages // 2 - 1
        self.tools = [self.tool(number) for number in range(20 if tokens > 5000 else 3)]
        room = (tokens - 190 * len(self.tools) - 500) / self.rounds - 65
        self.result_size = int(max(room, 20) * BYTES_A_TOKEN)

    def text(self, size):
        start = self.rng.randrange(len(self.source) - size)
        return f"{next(self.serial)} {self.source[start : start + size].strip()}"

    def tool(self, number):
        properties = {
            key: {"type": "string", "description": self.text(50)} for key in ("path", "query")
        }
        schema = {"type": "object", "properties": properties, "required": ["path"]}
        return {
            "type": "function",
            "function": {
                "name": f"tool_{number}",
                "description": self.text(250),
                "parameters": schema,
            },
        }

    def result(self, call):
        return {"role": "tool", "tool_call_id": call["id"], "content": self.text(self.result_size)}

    def round(self):
        function = {
            "name": "tool_1",
            "arguments": json.dumps({"path": self.text(30)}, ensure_ascii=False),
        }
        call = {"id": f"call_{next(self.serial)}", "type": "function", "function": function}
        return [
            {"role": "assistant", "content": self.text(60), "tool_calls": [call]},
            self.result(call),
        ]

    def conversation(self, rounds):
        start = [
            {"role": "system", "content": self.text(1200)},
            {"role": "user", "content": self.text(300)},
        ]
        return start + [message for _ in range(rounds) for message in self.round()]

    def body(self, messages):
        return msgspec.json.encode({"model": "m", "messages": messages, "tools": self.tools})


def decoded(body):
    """The messages and the tools as templates take them, with arguments as objects."""
    request = msgspec.json.decode(body)
    for message in request["messages"]:
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = msgspec.json.decode(call["function"]["arguments"])
    return request["messages"], request["tools"]


def peers_of(folder):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def tuned(body):
        messages, tools = decoded(body)
        text = compiled(TEMPLATE).render(messages=messages, tools=tools, add_generation_prompt=True)
        encoded = tokenizer.encode(text, add_special_tokens=False)
        return np.from_dlpack(encoded.ids_dlpack) if hasattr(encoded, "ids_dlpack") else encoded.ids

    peers = {"msgspec + jinja2 + tokenizers": tuned}
    if not (find_spec("transformers") and find_spec("renderers")):
        return peers, None
    from renderers.qwen3 import Qwen3Renderer
    from transformers import AutoTokenizer

    loaded = AutoTokenizer.from_pretrained(folder)
    by_hand = Qwen3Renderer(loaded)

    def with_transformers(body):
        messages, tools = decoded(body)
        return loaded.apply_chat_template(
            messages, tools=tools, add_generation_prompt=True, return_dict=False
        )

    def with_renderers(body):
        messages, tools = decoded(body)
        return by_hand.render_ids(messages, tools=tools, add_generation_prompt=True)

    return peers | {"transformers": with_transformers, "renderers": with_renderers}, by_hand


def race(title, contenders, bodies):
    """Each body is new to all contenders, which take turns. A figure is the least CPU time."""
    best = dict.fromkeys(contenders, math.inf)
    for body in bodies:
        answers = []
        for name, run in contenders.items():
            start = time.process_time()
            ids = run(body)
            best[name] = min(best[name], time.process_time() - start)
            answers.append(ids if isinstance(ids, list) else ids.tolist())
        assert all(it == answers[0] for it in answers), f"the contenders disagree on {title}"
    ours = best.pop("tokenwire")
    peers = ", ".join(f"{name} {it * 1e3:.2f} ms ({it / ours:.1f}x)" for name, it in best.items())
    print(
        f"{title}, {len(answers[0]):,} tokens: tokenwire {ours * 1e3:.2f} ms, {peers}", flush=True
    )


def race_prompts(renderer, peers):
    contenders = {"tokenwire": lambda body: renderer.encode(tw.parse_request(body))} | peers
    for tokens, messages in SIZES.items():
        traffic, repeats = Traffic(tokens, messages), 2 if tokens > 200_000 else 15 // len(peers)
        fresh = (traffic.body(traffic.conversation(traffic.rounds)) for _ in range(repeats))
        race("new conversation", contenders, fresh)
        earlier = traffic.conversation(traffic.rounds - 1)
        contenders["tokenwire"](traffic.body(earlier))
        race(
            "next turn",
            contenders,
            (traffic.body(earlier + traffic.round()) for _ in range(repeats)),
        )


def race_episodes(renderer, by_hand):
    traffic, episode = Traffic(*EPISODE_SIZE), tw.Episode(renderer)
    messages = traffic.conversation(0)
    for step in range(traffic.rounds):
        turn = episode.begin(tw.parse_request(traffic.body(messages)))
        call = json.dumps({"name": "tool_1", "arguments": {"path": traffic.text(30)}})
        sampled = renderer.encode(
            f"Step {step}.\n<tool_call>\n{call}\n</tool_call><|im_end|>"
        ).tolist()
        answer = turn.finish(sampled, [0.0] * len(sampled)).to_param()
        messages += [answer, traffic.result(answer["tool_calls"][0])]
    assert episode.branches == {"start": 1}
    prompt = turn.prompt_token_ids.tolist()

    def bridge(body):
        request = msgspec.json.decode(body)
        new = request["messages"][-1:]
        return by_hand.bridge_to_next_turn(prompt, sampled, new, tools=request["tools"]).token_ids

    contenders = {"tokenwire": lambda body: episode.begin(tw.parse_request(body)).prompt_token_ids}
    bodies = (
        traffic.body([*messages[:-1], traffic.result(answer["tool_calls"][0])]) for _ in range(40)
    )
    race("an episode's next turn", contenders | {"renderers' bridge": bridge}, bodies)


if __name__ == "__main__":
    print(f"tokenizers {version('tokenizers')}")
    with tempfile.TemporaryDirectory() as name:
        folder = model_folder(Path(name))
        renderer = tw.Renderer.from_pretrained(folder)
        peers, by_hand = peers_of(folder)
    if by_hand is not None:
        race_episodes(renderer, by_hand)
    race_prompts(renderer, peers)
