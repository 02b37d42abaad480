"""A real model on the CPU behind the OpenAI routes. Needs `pip install torch transformers`.

    python examples/transformers_model.py

Of the sampling options it follows `temperature` and `seed`, and refuses the others.
"""

import asyncio
import itertools
import random

import torch
import uvicorn
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokenwire as tw
from tokenwire.asgi import create_app
from tokenwire.protocol import BackendOutput, Prologue, TopTokenLogprob

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The fields that this engine does not follow, each with the value that asks for nothing.
UNSUPPORTED = {
    "top_p": 1, "top_k": -1, "min_p": 0, "frequency_penalty": 0, "presence_penalty": 0,
    "repetition_penalty": 1, "length_penalty": 1, "best_of": 1, "use_beam_search": False,
    "logit_bias": {}, "tools": [], "response_format": {"type": "text"}, "structured_outputs": {},
    "guided_json": None, "guided_regex": None, "guided_choice": None, "guided_grammar": None,
}  # fmt: skip


class TransformersEngine:
    def __init__(self, name=MODEL):
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self.vocabulary = tw.Vocabulary.from_tokenizer(self.tokenizer.backend_tokenizer)
        self.eos = [self.tokenizer.eos_token_id]
        self.running = {}  # For each request, the choices that go on, by index.

    async def generate(self, request):
        for name, neutral in UNSUPPORTED.items():
            if request.body.get(name) not in (None, neutral):
                raise tw.InvalidRequestError(f"this server does not support {name}", name)
        prompts = [self.encode(each) for each in request.prompts or [self.render(request.messages)]]
        for prompt in prompts:
            yield Prologue(input_token_ids=prompt)
        seeds = random.Random(request.sampling_options().seed)
        choices = self.running[id(request)] = {
            index: self.sample(request, prompt, index, seeds.getrandbits(63))
            for index, (prompt, _) in enumerate(itertools.product(prompts, range(request.n)))
        }
        # The frontend applies stops and `max_tokens`, and closes this iterator when it is done.
        try:
            while choices:
                for index, choice in list(choices.items()):
                    yield (step := await asyncio.to_thread(next, choice))
                    if step.finish_reason:
                        del choices[index]
        finally:
            del self.running[id(request)]

    def stop_choice(self, request, index):
        """The frontend has ended this choice, so its passes and its cache can be spared."""
        del self.running[id(request)][index]

    def render(self, messages):
        if not all(isinstance(message.get("content"), str) for message in messages):
            raise tw.InvalidRequestError("each message's content must be a string", "messages")
        return self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False
        )

    def encode(self, prompt):
        ids = self.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
        config = self.model.config
        if len(ids) >= config.max_position_embeddings or max(ids) >= config.vocab_size:
            raise tw.InvalidRequestError("the prompt is too long or has unknown ids", "prompt")
        return ids

    def sample(self, request, prompt, index, seed):
        """One choice's steps, each a forward pass."""
        temperature, output = request.sampling_options().temperature, request.output_options()
        randomness, cache, ids = torch.Generator().manual_seed(seed), None, prompt
        for _ in range(self.model.config.max_position_embeddings - len(prompt)):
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
        yield BackendOutput(finish_reason="length", index=index)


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
    engine = TransformersEngine()
    uvicorn.run(create_app(engine, model=MODEL, eos=engine.eos))
