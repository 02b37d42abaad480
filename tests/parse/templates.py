"""How each family's chat template writes calls. These are written apart from the parsers' table."""

import json
from functools import partial
from xml.sax.saxutils import escape


def as_json(value):
    return json.dumps(value, ensure_ascii=False)


def as_text(value):
    return value if isinstance(value, str) else as_json(value)


def each(call, before="", between="", after=""):
    """A template from the way in which it writes call number `n`."""
    return lambda calls: before + between.join(call(*it, n) for n, it in enumerate(calls)) + after


def json_call(name, arguments, _n, key="arguments"):
    return as_json({"name": name, key: arguments})


def json_calls(opener, closer=""):
    return each(lambda *call: opener + json_call(*call) + closer, between="\n")


def listed(opener, closer="", item=json_call):
    return each(item, opener + "[", ", ", "]" + closer)


def function_tags(wrapper, pad="\n"):
    def call(name, arguments, _n):
        values = (
            f"<parameter={k}>{pad}{as_text(v)}{pad}</parameter>\n" for k, v in arguments.items()
        )
        return f"<{wrapper}>\n<function={name}>\n{''.join(values)}</function>\n</{wrapper}>"

    return each(call, between="\n")


def key_value_tags(call="tool_call", key="arg_key", value="arg_value", separator="", section=None):
    def write(name, arguments, _n):
        pairs = (
            f"<{key}>{k}</{key}>\n<{value}>{as_text(v)}</{value}>" for k, v in arguments.items()
        )
        return f"<{call}>{name}{separator}{''.join(pairs)}</{call}>"

    return each(write, *((f"<{section}>", "\n", f"</{section}>") if section else ()))


def invoke(prefix, is_typed, name, arguments, _n):
    def parameter(key, value):
        kind = f' string="{as_json(isinstance(value, str))}"' if is_typed else ""
        return f'<{prefix}parameter name="{key}"{kind}>{as_text(value)}</{prefix}parameter>\n'

    parameters = "".join(parameter(*item) for item in arguments.items())
    return f'<{prefix}invoke name="{name}">\n{parameters}</{prefix}invoke>'


def invoke_tags(section, prefix="", is_typed=False):
    return each(partial(invoke, prefix, is_typed), f"<{section}>\n", "\n", f"\n</{section}>")


def kimi_k3(name, arguments, n):
    def argument(key, value):
        kind = {str: "string", list: "array", dict: "object", bool: "boolean"}.get(
            type(value), "number"
        )
        opener = f'<|open|>argument key="{key}" type="{kind}"<|sep|>'
        return f"{opener}{as_text(value)}<|close|>argument<|sep|>"

    written = "".join(argument(*item) for item in arguments.items())
    return f'<|open|>call tool="{name}" index="{n + 1}"<|sep|>{written}<|close|>call<|sep|>'


def minicpm5(name, arguments, n):
    def text(value):
        is_cdata = n % 2 and "]]>" not in value
        return f"<![CDATA[{value}]]>" if is_cdata else escape(value)

    values = (f'<param name="{k}">{text(as_text(v))}</param>' for k, v in arguments.items())
    return f'<function name="{name}">{"".join(values)}</function>'


MINIMAX = "]<]minimax[>["


def elements(value):
    if not isinstance(value, dict | list):
        return as_text(value)
    members = value.items() if isinstance(value, dict) else (("item", item) for item in value)
    return "".join(f"{MINIMAX}<{k}>{elements(v)}{MINIMAX}</{k}>" for k, v in members)


def braces(delimiter, value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{k}:{braces(delimiter, v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(braces(delimiter, item) for item in value) + "]"
    return delimiter + value + delimiter if isinstance(value, str) else as_json(value)


def gemma(opener, closer, delimiter):
    return each(
        lambda name, arguments, _n: f"{opener}call:{name}{braces(delimiter, arguments)}{closer}"
    )


def python(name, arguments, _n):
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def plamo(tag, inside):
    return f"<|plamo:begin_{tag}:plamo|>{inside}<|plamo:end_{tag}:plamo|>"


def plamo3(name, arguments, _n):
    body = plamo("tool_arguments", f"<|plamo:constrain|>json<|plamo:msg|>{as_json(arguments)}")
    return plamo("tool_request", plamo("tool_name", name) + body)


def bars(text):
    """DeepSeek's and Step's tokens have full-width bars."""
    return text.replace("|", "\uff5c")


def deepseek(spelling):
    def token(name):
        return bars(f"<|tool_{name}|>".replace("_", "\u2581"))

    def call(name, arguments, _n):
        inside = spelling.format(name=name, sep=token("sep"), arguments=as_json(arguments))
        return token("call_begin") + inside + token("call_end")

    return each(call, token("calls_begin"), "\n", token("calls_end"))


def step3(*call):
    return (
        bars("<|tool_call_begin|>function<|tool_sep|>")
        + invoke("steptml:", False, *call)
        + bars("<|tool_call_end|>")
    )


def beam(name, arguments, _n):
    values = (
        f'<rfl:parameter name="{k}">\n{as_text(v)}\n</rfl:parameter>' for k, v in arguments.items()
    )
    return f" to={name}<|channel|>analysis <|constrain|>xml<|message|>{''.join(values)}"


def spelled(spelling, **around):
    return each(
        lambda name, arguments, n: spelling.format(name=name, arguments=as_json(arguments), n=n),
        **around,
    )


DSML, GCML = bars("|DSML|"), bars("|GCML|")
NEXT_HARMONY = "<|end|><|start|>assistant"

# Each template, under all the names of its format.
TEMPLATES = {
    "hermes qwen3_json granite4 ripple ernie45 qwen qwen25 trinity": json_calls(
        "<tool_call>\n", "\n</tool_call>"
    ),
    "llama3_json llama4_json llama3": each(partial(json_call, key="parameters"), between="; "),
    "longcat": json_calls("<longcat_tool_call>", "</longcat_tool_call>"),
    "internlm interns1": json_calls("<|action_start|><|plugin|>\n", "<|action_end|>"),
    "granite-20b-fc": json_calls("<function_call> "),
    "gigachat3": json_calls("<|message_sep|>\n\nfunction call<|role_sep|>\n"),
    "cohere_command3 cohere_command4": listed(
        "<|START_ACTION|>",
        "<|END_ACTION|>",
        lambda name, arguments, n: as_json(
            {"tool_call_id": str(n), "tool_name": name, "parameters": arguments}
        ),
    ),
    "granite": listed("<|tool_call|>"),
    "apertus apertus2509": listed(
        "<|tools_prefix|>",
        "<|tools_suffix|>",
        lambda name, arguments, _n: as_json({name: arguments}),
    ),
    "hunyuan_a13b jamba apriel": listed("<tool_calls>", "</tool_calls>"),
    "minimax minimax_m1": each(json_call, "<tool_calls>\n", "\n", "\n</tool_calls>"),
    "phi4_mini_json phi4": listed("functools"),
    "xlam": listed("```json\n", "\n```"),
    "nemotron_deci": listed("<TOOLCALL>", "</TOOLCALL>"),
    "mistral": spelled("[TOOL_CALLS]{name}[ARGS]{arguments}"),
    "deepseek_v3 deepseekv3": deepseek("function{sep}{name}\n```json\n{arguments}\n```"),
    "deepseek_v31 deepseekv31 deepseek_v3_1": deepseek("{name}{sep}{arguments}"),
    "kimi_k2": spelled(
        "<|tool_call_begin|>functions.{name}:{n}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>",
        before="<|tool_calls_section_begin|>",
        after="<|tool_calls_section_end|>",
    ),
    "plamo3": lambda calls: plamo("tool_requests", each(plamo3)(calls)),
    "nanbeige qwen4 nemotron_nano": function_tags("tool_call"),
    "qwen3_xml qwen3_coder step3p5 step5 granite_toolcall_parser": function_tags("tool_call"),
    "mimo": function_tags("tool_call", pad=""),
    "seed_oss": function_tags("seed:tool_call", pad=""),
    "zaya zaya_xml zyphra_xml": function_tags("zyphra_tool_call"),
    "glm45 glm47 ling3 poolside_v1 glm flint spark25": key_value_tags(),
    "hy_v3 hunyuan": key_value_tags(separator="<tool_sep>", section="tool_calls"),
    "hy_v4": key_value_tags("tool_call:v4", "arg_key:v4", "arg_value:v4", section="tool_calls:v4"),
    "k2_horizon": key_value_tags(
        "ifm|tool_call", "ifm|arg_key", "ifm|arg_value", "\n", "ifm|tool_calls"
    ),
    "iquest_q1": key_value_tags("iquest_tool_call"),
    "xing4_0": key_value_tags("tool_call", "param_key", "param_value"),
    "minimax_m2 minimax-m2": invoke_tags("minimax:tool_call"),
    "deepseek_v32 deepseekv32 deepseek_v3_2": invoke_tags(f"{DSML}function_calls", DSML, True),
    "deepseek_v4 deepseekv4 deepseek-v4": invoke_tags(f"{DSML}tool_calls", DSML, True),
    "deepseek_v41 deepseekv41": invoke_tags(f"{DSML} calls", f"{DSML} ", True),
    "gigachat35 gigachat4": invoke_tags(f"{GCML}tool_calls", GCML, True),
    "kimi_k3 kimi-k3": each(kimi_k3, "<|open|>tools<|sep|>", "", "<|close|>tools<|sep|>"),
    "dots": invoke_tags("dots_function_call"),
    "ernie55": invoke_tags("ernie:tool_call"),
    "minicpm5": each(minicpm5, between="\n"),
    "step3": each(step3, bars("<|tool_calls_begin|>"), "", bars("<|tool_calls_end|>")),
    "minimax_m3 minimax-m3 minimax_m3_nom minimax-m3-nom": each(
        lambda name, arguments, _n: (
            f'{MINIMAX}<invoke name="{name}">{elements(arguments)}{MINIMAX}</invoke>\n'
        ),
        f"{MINIMAX}<tool_call>\n",
        after=f"{MINIMAX}</tool_call>",
    ),
    "gemma4 gemma-4": gemma("<|tool_call>", "<tool_call|>", '<|"|>'),
    "functiongemma": gemma("<start_function_call>", "<end_function_call>", "<escape>"),
    "pythonic": listed("", "", python),
    "llama4_pythonic": listed("<|python_start|>", "<|python_end|>", python),
    "lfm2": listed("<|tool_call_start|>", "<|tool_call_end|>", python),
    "olmo3": each(python, "<function_calls>", "\n", "</function_calls>"),
    "openai gpt-oss harmony harmony_text gpt_oss": spelled(
        "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{arguments}",
        between=NEXT_HARMONY,
    ),
    "muse musespark muse_glimmer muse_spark muse_spark_open": each(
        lambda name, arguments, _n: (
            f" to={name}<|message|>"
            + invoke_tags("atem:function_calls", "atem:")([(name, arguments)])
        ),
        between="<|eom|><|start|>assistant",
    ),
    "inkling inkling2": each(
        lambda *call: (
            f"{call[0]}<|content_invoke_tool_json|>{json_call(*call, key='args')}<|end_message|>"
        ),
        between="<|message_model|>",
    ),
    "beam": each(beam, between=NEXT_HARMONY),
}
TEMPLATE_OF = {name: write for names, write in TEMPLATES.items() for name in names.split()}
