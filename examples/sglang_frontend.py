"""An OpenAI frontend over SGLang's native /generate endpoint, or that of `tokenwire mock`.

    python examples/sglang_frontend.py http://127.0.0.1:8000 MODEL_NAME [tokenizer.json]

Without a tokenizer the text is SGLang's own, and `echo` with logprobs or with ids is refused.
"""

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


def chatml(messages):
    """Replace this with the model's own chat template."""
    if not all(isinstance(message.get("content"), str) for message in messages):
        raise tw.InvalidRequestError("each message's content must be a string", "messages")
    turns = [f"<|im_start|>{each['role']}\n{each['content']}<|im_end|>\n" for each in messages]
    return "".join(turns) + "<|im_start|>assistant\n"


def generate_body(request):
    if len(request.prompts) > 1:
        raise tw.InvalidRequestError("send one prompt at a time", "prompt")
    prompt = request.prompts[0] if request.prompts else chatml(request.messages)
    sampling, stop = request.sampling_options(), request.stop_conditions()
    output = request.output_options()
    # Stop strings stay here: the frontend finds them and hangs up, which makes SGLang abort.
    parameters = {name: getattr(sampling, name) for name in SAME_NAMES} | {
        "sampling_seed": sampling.seed,
        "max_new_tokens": stop.max_tokens,
        "min_new_tokens": stop.min_tokens,
        "stop_token_ids": stop.stop_token_ids,
        "ignore_eos": stop.ignore_eos,
    }
    return {
        "text" if isinstance(prompt, str) else "input_ids": prompt,
        "sampling_params": {name: value for name, value in parameters.items() if value is not None},
        "stream": True,
        "return_logprob": output.logprobs is not None,
        "return_text_in_logprobs": True,
        "top_logprobs_num": output.logprobs or 0,
        "logprob_start_len": -1 if output.prompt_logprobs is None else 0,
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
