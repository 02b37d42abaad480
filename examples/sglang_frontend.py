"""An OpenAI frontend over SGLang's native /generate endpoint, or that of `tokenwire mock`.

    python examples/sglang_frontend.py http://127.0.0.1:8000 MODEL_NAME [tokenizer.json]

Without a tokenizer the text is SGLang's own, and `echo` with logprobs or with ids is refused.
So is any field that neither SGLang nor the app follows, such as `tools`.
"""

import json
import re
import sys

import httpx
import uvicorn

import tokenwire as tw
from tokenwire.asgi import create_app
from tokenwire.sglang import StreamReader

SAME_NAMES = (
    "n", "temperature", "top_p", "top_k", "min_p",
    "frequency_penalty", "presence_penalty", "repetition_penalty",
)  # fmt: skip
PASSED_ON = ("logit_bias", "skip_special_tokens", "spaces_between_special_tokens", "no_stop_trim")
# What SGLang or the app follows, and labels that ask for nothing.
HONOURED = {
    *SAME_NAMES, *PASSED_ON, "model", "messages", "prompt", "stream", "stream_options", "seed",
    "max_tokens", "max_completion_tokens", "min_tokens", "stop", "stop_token_ids", "ignore_eos",
    "include_stop_str_in_output", "echo", "logprobs", "top_logprobs", "prompt_logprobs",
    "return_token_ids", "return_tokens_as_token_ids", "response_format", "structured_outputs",
    "guided_json", "guided_regex", "guided_choice", "guided_grammar",
    "user", "metadata", "safety_identifier", "prompt_cache_key",
}  # fmt: skip
# Any other field is refused, unless its value asks for what happens anyway.
HARMLESS = {
    "tools": [[]],
    "tool_choice": ["none", "auto"],
    "parallel_tool_calls": [True, False],
    "best_of": [1],
    "use_beam_search": [False],
    "length_penalty": [1],
    "store": [False],
    "suffix": [""],
    "nvext": [{}],
}


def unsupported(name):
    return tw.InvalidRequestError(f"this server does not support {name}", name)


def chatml(messages):
    """Replace this with the model's own chat template."""
    if not all(isinstance(message.get("content"), str) for message in messages):
        raise tw.InvalidRequestError("each message's content must be a string", "messages")
    for position, message in enumerate(messages):
        for name, value in message.items():
            if value and name not in ("role", "content"):
                raise unsupported(f"messages[{position}].{name}")
    turns = [f"<|im_start|>{each['role']}\n{each['content']}<|im_end|>\n" for each in messages]
    return "".join(turns) + "<|im_start|>assistant\n"


def constraint(kind, value):
    """An entry of `guided_decoding` as SGLang's parameter, which is always a string."""
    if kind == "choice":
        return "regex", "(" + "|".join(map(re.escape, value)) + ")"
    names = {"json": "json_schema", "regex": "regex", "grammar": "ebnf"}
    if kind not in (*names, "structural_tag"):
        raise unsupported(f"structured_outputs.{kind}")
    return names.get(kind, kind), value if isinstance(value, str) else json.dumps(value)


def sampling_params(request):
    sampling, stop = request.sampling_options(), request.stop_conditions()
    # Stop strings stay here: the frontend finds them and hangs up, which makes SGLang abort.
    parameters = {name: getattr(sampling, name) for name in SAME_NAMES} | {
        "sampling_seed": sampling.seed,
        "min_new_tokens": stop.min_tokens,
        "stop_token_ids": stop.stop_token_ids,
        "ignore_eos": stop.ignore_eos,
    }
    parameters |= {name: request.body.get(name) for name in PASSED_ON}
    parameters |= (constraint(*entry) for entry in (sampling.guided_decoding or {}).items())
    given = {name: value for name, value in parameters.items() if value is not None}
    if given.get("top_p") == 0:
        # SGLang refuses 0, which means the best token alone.
        given |= {"top_p": 1, "top_k": 1}
    # For SGLang a null is no limit, while leaving it out means 128 tokens.
    return given | {"max_new_tokens": stop.max_tokens}


def generate_body(request):
    for name, value in request.body.items():
        if not (name in HONOURED or value is None or value in HARMLESS.get(name, ())):
            raise unsupported(name)
    if len(request.prompts) > 1:
        raise tw.InvalidRequestError("send one prompt at a time", "prompt")
    prompt = request.prompts[0] if request.prompts else chatml(request.messages)
    output = request.output_options()
    # The ids of a text prompt come back with its logprobs.
    wants_ids = bool(output.return_token_ids) and isinstance(prompt, str)
    scores_prompt = output.prompt_logprobs is not None or wants_ids
    return {
        "text" if isinstance(prompt, str) else "input_ids": prompt,
        "sampling_params": sampling_params(request),
        "stream": True,
        "return_logprob": output.logprobs is not None or scores_prompt,
        "return_text_in_logprobs": True,
        "top_logprobs_num": max(output.logprobs or 0, request.body.get("prompt_logprobs") or 0),
        "logprob_start_len": 0 if scores_prompt else -1,
    }


class SGLangEngine:
    def __init__(self, url, *, cumulative=True):
        self.client = httpx.AsyncClient(base_url=url, timeout=600)
        self.cumulative = cumulative

    async def generate(self, request):
        reader = StreamReader(cumulative=self.cumulative)
        async with self.client.stream("POST", "/generate", json=generate_body(request)) as response:
            if response.is_error:
                await response.aread()
                raise tw.UpstreamError(response.text, code=response.status_code)
            async for data in response.aiter_bytes():
                for output in reader.feed(data):
                    yield output
        for output in reader.flush():
            yield output


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    url, model, *tokenizer = sys.argv[1:]
    vocabulary = tw.Vocabulary.from_file(*tokenizer) if tokenizer else None
    uvicorn.run(create_app(SGLangEngine(url), model=model, vocabulary=vocabulary), port=8080)
