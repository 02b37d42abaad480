"""Serves a real model on the CPU. Needs `pip install torch transformers` and the `prompts` extra.

    python examples/transformers_model.py

The engine only samples. It follows `temperature` and `seed`, and refuses the other options.
"""

import asyncio
import itertools
import random

import torch
import uvicorn
from transformers import AutoModelForCausalLM

import tokenwire as tw
from tokenwire.asgi import create_app
from tokenwire.protocol import BackendOutput, TopTokenLogprob

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The fields that this engine does not follow, each with the value that asks for nothing.
UNSUPPORTED = {
    "top_p": 1, "top_k": -1, "min_p": 0, "frequency_penalty": 0, "presence_penalty": 0,
    "repetition_penalty": 1, "length_penalty": 1, "best_of": 1, "use_beam_search": False,
    "logit_bias": {}, "response_format": {"type": "text"}, "structured_outputs": {},
    "guided_json": None, "guided_regex": None, "guided_choice": None, "guided_grammar": None,
}  # fmt: skip


# This model's own template shows no tools, so this one adds them. Most models need none.
TEMPLATE = """\
{% set has_system = messages[0].role == 'system' %}
<|im_start|>system
{{ messages[0].content if has_system
   else 'You are a helpful AI assistant named SmolLM, trained by Hugging Face' }}
{%- if tools %}


You have these tools: {{ tools | map(attribute='function') | list | tojson }}
To use one, write <tool_call>{"name": ..., "arguments": {...}}</tool_call>
{%- endif %}<|im_end|>
{% for message in (messages[1:] if has_system else messages) %}
<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}"""


class TransformersEngine:
    def __init__(self, name=MODEL):
        template = TEMPLATE if name == MODEL else None
        self.renderer = tw.Renderer.from_pretrained(name, template=template)
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self.running = {}  # For each request, the choices that go on, by index.

    async def generate(self, request):
        for name, neutral in UNSUPPORTED.items():
            if request.body.get(name) not in (None, neutral):
                raise tw.InvalidRequestError(f"this server does not support {name}", name)
        prompts = [ids.tolist() for ids in request.all_prompt_token_ids]
        seeds = random.Random(request.sampling_options().seed)
        choices = self.running[id(request)] = {
            index: self.sample(request, prompt, index, seeds.getrandbits(63))
            for index, (prompt, _) in enumerate(itertools.product(prompts, range(request.n)))
        }
        # The app ends each choice, at the latest with the context, and then closes this iterator.
        try:
            while choices:
                for choice in list(choices.values()):
                    yield await asyncio.to_thread(next, choice)
        finally:
            del self.running[id(request)]

    def stop_choice(self, request, index):
        """The app has ended this choice, so its passes and its cache can be spared."""
        del self.running[id(request)][index]

    def sample(self, request, prompt, index, seed):
        """One choice's steps, each a forward pass."""
        temperature, output = request.sampling_options().temperature, request.output_options()
        randomness, cache, ids = torch.Generator().manual_seed(seed), None, prompt
        while True:
            with torch.inference_mode():
                result = self.model(torch.tensor([ids]), past_key_values=cache, use_cache=True)
            logits = result.logits[0]
            if temperature is not None and temperature < 1e-5:
                token = int(logits[-1].argmax())
            else:
                weights = torch.softmax(logits[-1] / (temperature or 1), -1)
                token = int(torch.multinomial(weights, 1, generator=randomness))
            step = BackendOutput([token], index=index)
            if output.logprobs is not None:
                value, top = score(logits[-1], token, output.logprobs)
                step.log_probs = [value]
                step.top_logprobs = [
                    [
                        TopTokenLogprob(rank, id, None, each)
                        for rank, (each, id) in enumerate(top, 1)
                    ]
                ]
            if cache is None and output.prompt_logprobs is not None:
                step.engine_data = score_prompt(logits, prompt, output.prompt_logprobs)
            yield step
            cache, ids = result.past_key_values, [token]


def score(logits, token, count):
    """The token's logprob, and the best `count` pairs of logprob and id."""
    ids, values, log_norm = tw.top_logprobs(logits.numpy(), count)
    return float(logits[token]) - float(log_norm), list(
        zip(values.tolist(), ids.tolist(), strict=True)
    )


def score_prompt(logits, prompt, count):
    own, top, ranks = [(None, prompt[0])], [None], [0]
    for row, token in zip(logits, prompt[1:], strict=False):
        value, best = score(row, token, count)
        own.append((value, token))
        top.append(best)
        ranks.append(int((row >= row[token]).sum()))
    return {"input_token_logprobs": own, "input_top_logprobs": top, "input_token_ranks": ranks}


if __name__ == "__main__":
    uvicorn.run(create_app(TransformersEngine(), model=MODEL))
