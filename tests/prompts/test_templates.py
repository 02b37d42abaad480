"""Small templates of our own: Python's spelling, what a template is given, and its bounds."""

# A template is easier to read on one line.
# ruff: noqa: E501

import random
from datetime import datetime

import pytest
from prompts_support import (
    CHATML,
    HELLO,
    WITH_TOOLS,
    Conversations,
    call,
    chat,
    function,
    renderer_of,
    say,
)

import tokenwire as tw
from chat_templates import compiled
from tokenwire._native import Jinja

NO_PARSERS = {"reasoning_parser": None, "tool_call_parser": None}
OF_ANY_VALUE = [
    "{{ v }}|{{ v | string }}|{{ 'a' ~ v }}|{{ [v, (v,), {'k': v}] }}|{{ v | trim }}|{{ v | upper }}",
    "{{ v | tojson }}|{{ v | tojson(indent=2) }}|{{ v | tojson(ensure_ascii=true) }}",
    "{{ v | tojson(separators=(',', ':'), sort_keys=true) }}|{{ [v, v] | join('; ') }}",
    "{{ v is string }}{{ v is number }}{{ v is integer }}{{ v is float }}{{ v is boolean }}",
    "{{ v is mapping }}{{ v is sequence }}{{ v is iterable }}{{ v is none }}{{ not v }}",
    "{% if v is mapping %}{{ v.items() | list }}{{ v.get('b') }}{{ v.keys() | list }}{% endif %}",
]
OF_TEXT = [
    "{{ t.strip() }}|{{ t.lstrip('\\n ') }}|{{ t.rstrip() }}|{{ t.split() }}|{{ t.split(' ', 1) }}",
    "{{ t.rsplit(None, 1) }}|{{ t.splitlines() }}|{{ t.partition('z') }}|{{ t.replace('', '-', 3) }}",
    "{{ t.startswith(('w', ' ')) }}{{ t.endswith('z') }}{{ t.find('z') }}{{ t | length }}{{ t[1:-1] }}",
    "{{ t.lower() }}|{{ t.upper() }}|{{ '<{}|{x}>{{'.format(t, x=1.0) }}|{{ '-'.join([t, t]) }}",
    "{{ t | indent(2) }}|{{ t | indent(1, first=true) }}|{{ '<'|safe + t + '>'|safe }}",
    "a\r\n  {% generation %}\n {{ t }}\n  {%- endgeneration %}\n{# {{ #}b\n",
]


@pytest.mark.parametrize("source", OF_ANY_VALUE + OF_TEXT)
def test_values_are_spelled_as_in_python(source):
    made, jinja = Conversations(random.Random(source)), Jinja(source)
    for _ in range(150):
        variables = {"v": made.value(), "t": made.text() + made.text()}
        assert jinja.render(variables) == compiled(source).render(variables)


def test_a_template_can_tell_the_time():
    before = datetime.now().strftime("%d %b %Y")
    told = Jinja("{{ strftime_now('%d %b %Y') }}").render({})
    assert told in (before, datetime.now().strftime("%d %b %Y"))


def refusal(renderer, request):
    with pytest.raises(tw.InvalidRequestError) as caught:
        renderer.encode(request)
    assert caught.value.status == 400
    return caught.value


def test_raise_exception_is_a_refusal_with_its_message():
    guard = "{% if 'x' in messages[-1].content %}{{ raise_exception('No x, please.') }}{% endif %}"
    for source in (guard + CHATML, "{{ raise_exception('No x, please.') }}"):
        assert refusal(renderer_of(source), chat(say("user", "x"))).message == "No x, please."


GROWING = (
    "{% set n = namespace(v=START) %}{% for _ in range(200) %}{% set n.v = STEP %}{% endfor %}"
)


@pytest.mark.parametrize(
    "attack",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% for a in range(99999) %}{{ 'x' * 99999 }}{% endfor %}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        GROWING.replace("START", "'x'").replace("STEP", "n.v ~ n.v"),
        GROWING.replace("START", "'x'").replace("STEP", "n.v.replace('x', 'xxxxxxxx')"),
        GROWING.replace("START", "'\"'").replace("STEP", "n.v | tojson"),
        GROWING.replace("START", "1").replace("STEP", "[n.v, n.v]") + "{{ n.v }}",
        "{% set n = namespace() %}{% set n.v = n %}{{ n | tojson }}",
        "{{ ''.__class__.__mro__ }}",
        "{{ messages.append(1) }}",
    ],
)
def test_a_strangers_template_is_bounded(attack):
    source = "{% if messages[0].content == 'go' %}" + attack + "{% endif %}" + CHATML
    assert "template" in refusal(renderer_of(source), chat(say("user", "go"))).message


@pytest.mark.parametrize(
    "source", ["{% include '/etc/passwd' %}", "{% import 'x' as y %}", "{% if %}"]
)
def test_a_template_that_cannot_be_compiled_fails_when_it_loads(source):
    with pytest.raises(ValueError, match="chat template cannot be compiled"):
        renderer_of(source)


def test_media_and_unseen_tools_are_refused_by_name():
    image = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    request = chat(say("user", [{"type": "text", "text": "Look"}, image]))
    assert refusal(renderer_of(), request).param == "messages[0].content[1]"
    assert refusal(renderer_of(), chat(tools=[function()])).param == "tools"
    assert renderer_of().render(
        chat(tools=[function()], tool_choice="none")
    ) == renderer_of().render(chat())
    stateful = {"model": "m", "input": "And?", "previous_response_id": "resp_1"}
    request = tw.parse_request(stateful, api="responses")
    assert refusal(renderer_of(), request).param == "previous_response_id"


def test_parsers_are_chosen_from_the_template():
    assert renderer_of().parsing is None
    assert renderer_of(WITH_TOOLS).parsing == tw.ParsingOptions("think", "hermes")
    assert renderer_of(
        special=["<|im_start|>", "<|im_end|>", "<think>"]
    ).parsing == tw.ParsingOptions("think")
    named = renderer_of(WITH_TOOLS, reasoning_parser=None, tool_call_parser="mistral")
    assert named.parsing == tw.ParsingOptions(None, "mistral")
    with pytest.raises(ValueError, match="tool_call_parser"):
        renderer_of(tool_call_parser="hermez")


def test_a_model_whose_calls_no_parser_reads_says_so():
    source = WITH_TOOLS.replace("<tool_call>", "CALL!").replace("</tool_call>", "!")
    with pytest.warns(UserWarning, match="no parser reads"):
        renderer = renderer_of(source)
    assert refusal(renderer, chat(tools=[function()])).param == "tools"
    assert len(renderer_of(source, tool_call_parser=None).encode(chat(tools=[function()]))) > 100


def lines(body):
    return "{{ tools | tojson if tools }}{% for m in messages %}" + body + ";{% endfor %}"


PLAIN = "{{ m.role }}:{{ m.content }}"
CALLS = "{% for c in m.tool_calls or [] %}[ARGUMENTS]{% endfor %}"
OBJECTS = CALLS.replace(
    "ARGUMENTS", "{% for k, v in c.function.arguments.items() %}{{ k }}={{ v }}{% endfor %}"
)
ONE_SYSTEM = "{{ raise_exception('late') if m.role == 'system' and not loop.first }}"
IN_TURN = "{{ raise_exception('turns') if m.role != loop.cycle('user', 'assistant') }}"
LOOP = [HELLO, say("assistant", None, tool_calls=[call("a")]), say("tool", "ok", tool_call_id="a")]
TWO = [HELLO, say("assistant", "So", tool_calls=[call("a"), call("b", arguments='{"path":"b"}')])]
TWO += [say("tool", "B", tool_call_id="b"), say("tool", "A", tool_call_id="a")]
PARTS = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]


@pytest.mark.parametrize(
    ("body", "messages", "prompt"),
    [
        (PLAIN, [say("developer", "Be"), HELLO], "system:Be;user:Hi;"),
        ("{# developer #}" + PLAIN, [say("developer", "Be"), HELLO], "developer:Be;user:Hi;"),
        (
            ONE_SYSTEM + PLAIN,
            [say("system", "a"), say("system", "b"), HELLO, say("system", "c")],
            "system:a\n\nb;user:Hi;user:c;",
        ),
        (IN_TURN + PLAIN, [say("system", "Be"), HELLO, HELLO], "user:Be\n\nHi\n\nHi;"),
        (PLAIN, [say("user", PARTS)], "user:a\nb;"),
        (
            "{% for p in m.content %}({{ p.text }}){% endfor %}",
            [say("user", PARTS), HELLO],
            "(a)(b);(Hi);",
        ),
        (PLAIN + OBJECTS, LOOP, "user:Hi;assistant:[path=a];tool:ok;"),
        (
            PLAIN + CALLS.replace("ARGUMENTS", "{{ '' + c.function.arguments }}"),
            LOOP,
            'user:Hi;assistant:[{"path": "a"}];tool:ok;',
        ),
        (
            "{{ m.name + '=' if m.role == 'tool' }}{{ m.content }}" + OBJECTS,
            LOOP,
            "Hi;[path=a];read=ok;",
        ),
        (
            PLAIN,
            LOOP,
            'user:Hi;assistant:<tool_call>\n{"name": "read", "arguments": {"path": "a"}}\n</tool_call>;tool:ok;',
        ),
        (
            "{% if m.role != 'tool' %}" + PLAIN + OBJECTS + "{% endif %}",
            LOOP,
            "user:Hi;assistant:[path=a];user:Result of read:\nok;",
        ),
        (
            PLAIN + OBJECTS.replace("m.tool_calls or []", "(m.tool_calls or [])[:1]"),
            TWO,
            "user:Hi;assistant:So[path=a];tool:A;assistant:[path=b];tool:B;",
        ),
        ("{{ m.content if not m.tool_calls }}" + OBJECTS, TWO, "Hi;So;[path=a][path=b];B;A;"),
        (
            "{{ m.thinking }}/{{ m.content }}",
            [HELLO, say("assistant", "A", reasoning_content="Hm"), HELLO],
            "/Hi;Hm/A;/Hi;",
        ),
    ],
)
def test_a_request_is_fitted_to_the_template(body, messages, prompt):
    assert renderer_of(lines(body), **NO_PARSERS).render(chat(*messages)) == prompt


def test_a_text_that_only_this_conversation_would_lose_is_kept():
    source = lines("{{ m.content if m.role != 'system' or messages[-1].role == 'user' }}" + OBJECTS)
    renderer = renderer_of(source, **NO_PARSERS)
    assert renderer.render(chat(say("system", "Be"), HELLO)) == "Be;Hi;"
    assert renderer.render(chat(say("system", "Be"), *LOOP)) == "Be\n\nHi;[path=a];ok;"


def test_all_apis_give_one_prompt():
    request = chat(say("system", "Be"), *LOOP, tools=[function()])
    renderer = renderer_of(WITH_TOOLS)
    others = [tw.parse_request(request.to_json(api), api=api) for api in ("messages", "responses")]
    assert {renderer.render(each) for each in others} == {renderer.render(request)}


def test_an_edit_reaches_the_prompt():
    request = chat()
    request.messages.insert(0, say("system", "Be brief"))
    assert "Be brief" in renderer_of().render(request)


def test_a_last_turn_is_continued():
    renderer, begun = renderer_of(), say("assistant", "It is ")
    prompt = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nIt is "
    prefill = tw.parse_request(
        {"model": "m", "max_tokens": 9, "messages": [HELLO, begun]}, api="messages"
    )
    for request in (
        prefill,
        chat(HELLO, begun, continue_final_message=True),
        chat(HELLO, begun | {"prefix": True}),
    ):
        assert renderer.render(request) == prompt
    assert renderer.render(chat(HELLO, begun)) == f"{prompt}<|im_end|>\n<|im_start|>assistant\n"
    trimming = renderer_of(CHATML.replace("m.content", "m.content | trim"))
    assert trimming.render(prefill) == prompt.rstrip()
    assert refusal(renderer, chat(continue_final_message=True)).param == "continue_final_message"


def test_options_reach_the_template():
    check = "{{ raise_exception('effort') if reasoning_effort not in [x, 'none', 'low', 'high'] }}"
    source = (
        check
        + "{{ reasoning_effort }} {{ enable_thinking }} {{ mood }} {{ bos_token }}"
        + lines(PLAIN)
    )
    renderer = renderer_of(source, tokens={"bos_token": {"content": "<s>"}}, **NO_PARSERS)
    for fields, start in [
        ({}, "   <s>"),
        ({"reasoning_effort": "none"}, "none False  <s>"),
        ({"reasoning_effort": "minimal"}, "low True  <s>"),
        ({"reasoning_effort": "medium"}, "high True  <s>"),
        (
            {
                "reasoning_effort": "low",
                "chat_template_kwargs": {"enable_thinking": False, "mood": 1e-7},
            },
            "low False 1e-07 <s>",
        ),
    ]:
        assert renderer.render(chat(**fields)) == f"{start}user:Hi;"
