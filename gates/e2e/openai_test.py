# SPDX-License-Identifier: Apache-2.0
"""The real `openai` package against a trained model. ci/clients installs it and runs this."""

import json

import openai
import pytest
from conftest import MODEL
from servers import serving

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": CITY}}]


@pytest.fixture
def client(real):
    with serving(real, MODEL, "--api-key", "k3y") as server:
        yield openai.OpenAI(base_url=server.url + "/v1", api_key="k3y", max_retries=0)


def test_answers_streams_and_errors(client):
    assert [model.id for model in client.models.list()] == [MODEL]
    asked = {"model": MODEL, "messages": QUESTION, "temperature": 0}
    whole = client.chat.completions.create(**asked, logprobs=True, top_logprobs=3)
    (choice,) = whole.choices
    assert (choice.message.content, choice.finish_reason) == (
        "The capital of France is Paris.",
        "stop",
    )
    assert len(choice.logprobs.content[0].top_logprobs) == 3
    with client.chat.completions.stream(**asked, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    assert streamed.choices[0].message.content == choice.message.content
    assert streamed.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1
    continued = client.completions.create(
        model="", prompt="The capital of France is", temperature=0, stop="."
    )
    assert continued.choices[0].text == " Paris"
    with pytest.raises(openai.BadRequestError, match="response_format"):
        client.chat.completions.create(**asked, response_format={"type": "json_object"})
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.NotFoundError):
        client.embeddings.create(model="", input="a")


def test_tools_are_called_and_their_results_are_read(client):
    """So small a model calls a tool only once it has seen calls."""
    messages = []
    for city in ("Oslo", "Rome", "Lima", "Bern"):
        function = {"name": "get_weather", "arguments": json.dumps({"city": city})}
        messages += [
            {"role": "user", "content": f"What is the weather in {city}?"},
            {
                "role": "assistant",
                "tool_calls": [{"id": city, "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": city, "content": "rain"},
            {"role": "assistant", "content": "It is rain."},
        ]
    messages.append({"role": "user", "content": "What is the weather in Paris?"})
    asked = {"model": "", "messages": messages, "tools": TOOLS, "temperature": 0, "max_tokens": 60}
    with client.chat.completions.stream(**asked) as stream:
        streamed = stream.get_final_completion()
    for answer in (streamed, client.chat.completions.create(**asked)):
        (choice,) = answer.choices
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
        assert json.loads(call.function.arguments) == {"city": "Paris"}
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "snow"}]
    assert "snow" in client.chat.completions.create(**asked).choices[0].message.content
