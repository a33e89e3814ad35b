# SPDX-License-Identifier: Apache-2.0
"""Conversations to try chat templates on, and jinja2 as transformers sets it up."""

import json
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Gives the weather, in °C & <plain> 'words'.",
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "Its name", "enum": ["Åre", "Oslo"]},
                    "days": {
                        "type": "array",
                        "description": "From now",
                        "items": {"type": "number"},
                    },
                },
                "required": ["city"],
            },
        },
    }
]


def said(role: str, content: object, **more: object) -> dict[str, object]:
    return {"role": role, "content": content, **more}


def call(number: int, **arguments: object) -> dict[str, object]:
    function = {"name": "weather", "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


SYSTEM, ASKED = said("system", "Be brief.\n"), said("user", "Is it cold?")
CALLS = [call(1, city="Åre", days=[1, 2.5, 1e-7]), call(2, city='"Oslo"\n', exact=True, unit=None)]
RESULTS = [
    said("tool", f'{{"low": -{n}}}', tool_call_id=f"call0000{n}", name="weather") for n in (1, 2)
]
CONVERSATIONS: list[dict[str, Any]] = [
    {"messages": [ASKED]},
    {"messages": [SYSTEM, ASKED]},
    {"messages": [SYSTEM, ASKED, said("assistant", " Yes. "), said("user", "\u00a0Why?\t\r\n")]},
    {"messages": [said("user", "{{ 1 }} {% if %} \\n 日本語 🙂 <b>&'\"\x1b")]},
    {"messages": [ASKED, said("assistant", "Yes.")], "add_generation_prompt": False},
    {"messages": [ASKED, said("assistant", "<think>\nHm.\n</think>\n\nYes."), ASKED]},
    {
        "messages": [ASKED, said("assistant", "Yes.", reasoning_content="Hm."), ASKED],
        "chat_template_kwargs": {"enable_thinking": False},
    },
    {
        "messages": [SYSTEM, ASKED],
        "tools": TOOLS,
        "chat_template_kwargs": {"enable_thinking": True},
    },
    {"messages": [ASKED, said("assistant", "", tool_calls=CALLS[:1]), RESULTS[0]], "tools": TOOLS},
    {
        "messages": [
            SYSTEM,
            ASKED,
            said("assistant", "I will look.", tool_calls=CALLS),
            *RESULTS,
            said("assistant", "Very."),
            ASKED,
        ],
        "tools": TOOLS,
    },
    {"messages": [ASKED, ASKED, SYSTEM]},
]


def raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def tojson(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def render(source: str, conversation: dict[str, Any], **tokens: str) -> str | None:
    """None if the template fails."""
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = tojson
    jinja.globals.update(raise_exception=raise_exception, strftime_now=datetime.now().strftime)
    # transformers' own tag only marks the assistant's text.
    source = source.replace("endgeneration", "endfilter").replace(
        " generation %", " filter string %"
    )
    variables = {"tools": None, "documents": None, "add_generation_prompt": True} | conversation
    try:
        template = jinja.from_string(source.replace(" generation -%", " filter string -%"))
        return str(
            template.render(variables | conversation.get("chat_template_kwargs", {}) | tokens)
        )
    except (jinja2.TemplateError, TypeError, ValueError, AttributeError, ArithmeticError):
        return None
