"""What the Open Responses schema asks of a response and an error, beyond the SDK's types.

The SDK lets most members be missing or null. The schema (openresponses.org, version 2026-10-23)
requires them all. Each table gives the types that a member may have.
"""

NULL = type(None)
NUMBER = (int, float)
RESPONSE = {
    "id": (str,),
    "object": (str,),
    "created_at": (int,),
    "completed_at": (int, NULL),
    "status": (str,),
    "incomplete_details": (dict, NULL),
    "model": (str,),
    "previous_response_id": (str, NULL),
    "instructions": (str, NULL),
    "output": (list,),
    "error": (dict, NULL),
    "tools": (list,),
    "tool_choice": (str, dict),
    "truncation": (str,),
    "parallel_tool_calls": (bool,),
    "text": (dict,),
    "top_p": NUMBER,
    "presence_penalty": NUMBER,
    "frequency_penalty": NUMBER,
    "top_logprobs": (int,),
    "temperature": NUMBER,
    "reasoning": (dict, NULL),
    "usage": (dict, NULL),
    "max_output_tokens": (int, NULL),
    "max_tool_calls": (int, NULL),
    "store": (bool,),
    "background": (bool,),
    "service_tier": (str,),
    "metadata": (dict,),
    "safety_identifier": (str, NULL),
    "prompt_cache_key": (str, NULL),
}
ERROR = {"type": (str,), "code": (str, NULL), "message": (str,), "param": (str, NULL)}
REASONING = {"effort": (str, NULL), "summary": (str, NULL)}
# Tools, the choice of one, the format of the text, and items, by their `type`.
TYPED = {
    "allowed_tools": {"tools": (list,), "mode": (str,)},
    "json_schema": {"name": (str,), "description": (str, NULL), "strict": (bool,)},
    "message": {"id": (str,), "status": (str,)},
    "function_call": {"id": (str,), "status": (str,)},
}
FUNCTION = {
    "name": (str,),
    "description": (str, NULL),
    "parameters": (dict, NULL),
    "strict": (bool, NULL),
}


def check_members(value, members):
    wrong = [name for name, kinds in members.items() if type(value.get(name, ...)) not in kinds]
    assert wrong == [], value


def check_response(response):
    check_members(response, RESPONSE)
    for tool in response["tools"]:
        check_members(tool, FUNCTION if tool["type"] == "function" else {})
    if response["reasoning"] is not None:
        check_members(response["reasoning"], REASONING)
    assert None not in response["text"].values()
    for value in (response["tool_choice"], response["text"]["format"], *response["output"]):
        if isinstance(value, dict):
            check_members(value, TYPED.get(value["type"], {}))


def check_events(events):
    for event in events:
        if "response" in event:
            check_response(event["response"])
        elif event["type"] == "error":
            check_members(event["error"], ERROR)
