"""An ordinary SDK loop plays a tool task, and its training row is printed with the mask in green.

    python examples/episodes.py

Needs `openai`, and the `serve` and `prompts` extras. It downloads only SmolLM2's tokenizer. The
engine is scripted; put your own in its place.
"""

import json

from openai import OpenAI

import tokenwire as tw
from tokenwire.protocol import BackendOutput
from tokenwire.testing import serve

NUMBERS = {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "number"}}}
TOOLS = [{"type": "function", "function": {"name": "multiply", "parameters": NUMBERS}}]

# This model's own template shows no tools, so this one adds them. Most models need none.
TEMPLATE = """\
{% if tools %}<|im_start|>system
You have these tools: {{ tools | tojson }}<|im_end|>
{% endif %}
{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}
{%- for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>
{%- endfor %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def agent(base_url):
    """It knows nothing of episodes."""
    messages = [{"role": "user", "content": "What is 17 times 23?"}]
    with OpenAI(base_url=base_url, api_key="none") as client:
        while True:
            answer = client.chat.completions.create(model="policy", messages=messages, tools=TOOLS)
            messages.append(message := answer.choices[0].message)
            if not message.tool_calls:
                return message.content
            for call in message.tool_calls:
                given = json.loads(call.function.arguments)
                product = str(given["a"] * given["b"])
                messages.append({"role": "tool", "tool_call_id": call.id, "content": product})


class Policy:
    """Samples a character at a time, which no encoder would do."""

    def __init__(self, renderer):
        self.renderer = renderer

    async def generate(self, request):
        last = request.messages[-1]
        text = '<tool_call>{"name":"multiply","arguments":{"a":17,"b":23}}</tool_call>'
        if last["role"] == "tool":
            text = f"It is {last['content']}."
        ids = [id for character in text for id in self.renderer.encode(character).tolist()]
        for id in [*ids, self.renderer.eos[0]]:
            yield BackendOutput([id], log_probs=[-0.1], engine_data={"weight_version": "7"})


def main(name="HuggingFaceTB/SmolLM2-135M-Instruct"):
    renderer = tw.Renderer.from_pretrained(name, template=TEMPLATE)
    episode = tw.Episode(renderer)
    with serve(Policy(renderer), model="policy", episodes={"e1": episode}) as url:
        answer = agent(f"{url}/episodes/e1/v1")

    batch = tw.stack_rollouts([episode])
    print(batch.colored(0, renderer.vocabulary))
    print(f"\nreward {int('391' in answer)}, rows {len(batch)}, branches {episode.branches}")
    for turn in batch.turns[0]:
        print(f"tokens {turn.start} to {turn.end}: {turn.finish_reason}, {turn.extra}")


if __name__ == "__main__":
    main()
