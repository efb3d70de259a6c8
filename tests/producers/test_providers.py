import asyncio
import json
import subprocess
import sys
from dataclasses import replace

import anthropic
import openai
import pytest

from tests.support.chat import tool_call
from tests.support.model_apis import PROTOCOLS, ModelServer, Says
from tests.support.schemas import SCHEMAS, as_a_model_writes
from toolrail.contracts.messages import ToolSpec
from toolrail.producers import Provider, ToolrailError
from toolrail.producers.agent.model import Answer, Conversation, Step, ToolCall, Turn
from toolrail.producers.providers import openai_chat


def spec(name, **fields):
    schema = {"type": "object", "properties": {"q": {"type": "string"}}}
    fields = {"input_schema": schema, "effect": "read"} | fields
    return ToolSpec(name=name, toolset="t", description="Looks.", key=None, **fields)


FIND, HIDDEN = spec("find"), spec("hidden")
TWO = Says("Let me look.", [("a", "find", '{"q": "één"}'), ("b", "find", '{"q": "two"}')])
DONE = Says("Done.")

streamed_only = pytest.mark.parametrize("streamed", [True], ids=["streamed"])
whole_only = pytest.mark.parametrize("streamed", [False], ids=["whole"])


class Route:
    def __init__(self, name, streamed, server, sdk):
        self.name, self.server, self.sdk = name, server, sdk
        self.protocol = PROTOCOLS[name]
        self.heard = []
        self.on_text = self.heard.append if streamed else None

    async def ask(self, reply, *messages, settings=None, model="m:1", **fields):
        self.server.replies.append(reply)
        fields = {"tools": (FIND,), "all_tools": (FIND, HIDDEN), "on_text": self.on_text} | fields
        provider = Provider(f"{self.name}:{model}", sdk=self.sdk, **settings or {})
        return await provider.respond(
            Conversation(prompt="Go.", messages=("Go.", *messages), **fields)
        )

    @property
    def sent(self):
        return self.server.requests[-1]

    @property
    def history(self):
        return self.sent[self.protocol.history]

    def entries(self, kind):
        return [(id, text) for each, id, text in self.protocol.pairs(self.history) if each == kind]

    @property
    def tools(self):
        return [tool.get("function", tool) for tool in self.sent["tools"]]


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture(params=PROTOCOLS)
def name(request):
    return request.param


@pytest.fixture
async def route(name, streamed):
    package = anthropic if name == "anthropic" else openai
    http = package.DefaultAsyncHttpxClient(verify=False, trust_env=False)  # quick, with no TLS
    async with ModelServer() as server, http:
        if name == "anthropic":
            sdk = anthropic.AsyncAnthropic(base_url=server.url, api_key="-", http_client=http)
        else:
            sdk = openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="-", http_client=http)
        yield Route(name, streamed, server, sdk)


def answered(turn):
    """The step as it comes back from a store."""
    turn = replace(turn, native=json.loads(json.dumps(turn.native, allow_nan=False)))
    answers = (Answer(text=f"answer {n}", is_error=n == 1) for n in range(len(turn.calls)))
    return Step(turn=turn, answers=tuple(answers))


def parsed(call):
    return json.loads(call.arguments) if isinstance(call.arguments, str) else call.arguments


async def test_a_turn_gives_its_text_calls_and_tokens(route, streamed):
    turn = await route.ask(TWO, instructions="Be brief.")
    assert (turn.text, turn.cut_off) == ("Let me look.", None)
    assert [(c.tool, parsed(c)["q"]) for c in turn.calls] == [("find", "één"), ("find", "two")]
    counts = turn.tokens, turn.output_tokens, turn.cache_read_tokens, turn.cache_write_tokens
    assert counts == (107, 7, 60, 30)
    assert route.heard == (["Let ", "me l", "ook."] if streamed else [])
    sent = route.sent
    assert sent["model"] == "m:1"
    assert "Be brief." in (
        sent.get("system"),
        sent.get("instructions"),
        route.history[0]["content"],
    )


async def test_a_turn_goes_back_whole_with_its_answers_in_the_tool_role(route):
    step = answered(await route.ask(TWO))
    turn = await route.ask(DONE, step, "And this.", "And that.")
    assert (turn.text, turn.calls, turn.cut_off) == ("Done.", (), None)
    whole = route.protocol.turn(TWO)
    assert route.history[1 : 1 + len(whole)] == whole
    assert route.entries("answer") == [("a", "answer 0"), ("b", "answer 1")]
    text = json.dumps(route.history)
    assert text.count("answer 1") == 1
    assert text.index("answer 1") < text.index("And this.") < text.index("And that.")


async def test_bad_ids_are_relabelled_the_same_way_each_time(route):
    ids = ["x", "x", "", None, "y" * 41, "functions.find:0", "call00001"]
    step = answered(await route.ask(Says(calls=[(id, "find", "{}") for id in ids])))
    await route.ask(DONE, step)
    assert "functions.find:0" in dict(route.entries("answer"))
    await route.ask(DONE, step, model="another")
    first = route.entries("answer")
    await route.ask(DONE, step, step, model="another")
    assert (len(first), first[0][0]) == (7, "x")
    assert route.entries("answer")[:7] == first
    assert len(dict(route.entries("answer"))) == 14


async def test_turns_from_elsewhere_are_rebuilt_and_empty_ones_left_out(route):
    calls = ToolCall("find", {"q": "kept"}), ToolCall("no such", '{"q": "cu'), ToolCall("", None)
    foreign = Turn(text="Said before.", native={"api": "other", "turn": "unreadable"})
    empty = await route.ask(Says())
    steps = map(answered, [Turn(calls=calls), foreign, Turn(), empty])
    await route.ask(DONE, *steps, "Go on.")
    assert [text for _, text in route.entries("answer")] == ["answer 0", "answer 1", "answer 2"]
    text = json.dumps(route.history)
    assert all(word in text for word in ("kept", "no_such", "Said before."))
    assert not any(word in text for word in ("unreadable", "Hm, so.", "encrypted_content"))


async def test_half_a_surrogate_pair_and_nan_can_be_sent_back(route):
    turn = await route.ask(Says("\ud83d", [("a", "find", '{"q": "\ud83d", "n": NaN}')]))
    assert parsed(turn.calls[0])["q"] == "\ud83d"
    assert (await route.ask(DONE, answered(turn))).text == "Done."


async def test_a_429_is_retried(route):
    route.server.replies.append((429, b'{"error": {"message": "Slow down."}}'))
    assert (await route.ask(DONE)).text == "Done."
    assert route.server.requests == [route.sent] * 2


async def test_a_turn_at_the_token_limit_is_cut_off(route):
    turn = await route.ask(Says("So", [("a", "find", '{"q": "cu')], cut_off=True))
    assert any(word in turn.cut_off for word in ("length", "max_output_tokens", "max_tokens"))
    assert (turn.text, turn.tokens, turn.native) == ("So", 107, None)
    await route.ask(DONE, Step(turn=turn), "Go on.")
    assert route.entries("call") == []


@pytest.mark.parametrize("half", ['{"q": "cu', '{"q": {"a": 1}', "{", '{"q": "a\nb'])
async def test_a_turn_that_ends_in_half_a_call_is_cut_off_whatever_it_says(route, streamed, half):
    async def ask(*calls):
        says = Says(calls=calls)
        if streamed or route.name != "anthropic":
            return await route.ask(says)
        reply = route.protocol.reply(says)
        reply["content"][-1]["input"] = calls[-1][2]  # as a proxy passes on what it can't parse
        return await route.ask((200, json.dumps(reply).encode()))

    assert "not JSON" in (await ask(*TWO.calls, ("c", "find", half))).cut_off
    # The worker refuses these, and the model can mend them.
    assert (await ask(("c", "find", half))).cut_off is None
    assert (await ask(*TWO.calls, ("c", "find", '{"q": 1,}'))).cut_off is None


@pytest.mark.parametrize("name", ["openai", "openai-chat"])
async def test_a_turn_that_ends_before_a_calls_arguments_is_cut_off(route):
    needs = FIND.input_schema | {"required": ["q"]}
    tools = FIND, spec("get"), spec("get_all"), spec("need", input_schema=needs)
    tools += spec("set", effect="at_most_once"), spec("go", effect="at_most_once", input_schema={})

    async def is_cut(*calls):
        return bool((await route.ask(Says(calls=calls), all_tools=tools)).cut_off)

    for last in "need", "set", "ne", "get", "":
        assert await is_cut(TWO.calls[0], ("b", last, ""))
    for last in "find", "go":
        assert not await is_cut(TWO.calls[0], ("b", last, ""))
    assert await is_cut(("a", "get", ""))


@streamed_only
@pytest.mark.parametrize("name", ["openai", "anthropic"])
async def test_a_call_that_a_stream_begins_and_never_ends_is_cut_off(route, monkeypatch):
    events, final = route.protocol.events(Says(calls=TWO.calls[:1]), {})
    call = {"id": "b", "name": "find"}
    if route.name == "openai":
        item = call | {"type": "function_call", "arguments": ""}
        events.append({"type": "response.output_item.added", "output_index": 2, "item": item})
    else:
        block = call | {"type": "tool_use", "input": {}}
        events.insert(-1, {"type": "content_block_start", "index": 2, "content_block": block})
    monkeypatch.setattr(route.protocol, "events", lambda says, request: (events, final))
    assert "not ended" in (await route.ask(DONE)).cut_off


@whole_only
@pytest.mark.parametrize("name", ["openai"])
async def test_a_completed_response_with_an_incomplete_call_is_cut_off(route):
    reply = route.protocol.reply(TWO)
    reply["output"][-1]["status"] = "incomplete"
    assert "incomplete" in (await route.ask((200, json.dumps(reply).encode()))).cut_off


async def streamed_in(route, monkeypatch, pieces, names):
    events = [{"choices": [{"delta": {"tool_calls": [piece]}}]} for piece in pieces]
    final = [{"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}, "[DONE]"]
    monkeypatch.setattr(route.protocol, "events", lambda says, request: (events, final))
    return await route.ask(DONE, all_tools=tuple(map(spec, names)))


@streamed_only
@pytest.mark.parametrize("name", ["openai-chat"])
@pytest.mark.parametrize("marks", [{"index": 0}, {}, {"id": "a"}, {"index": 0, "id": "a"}])
async def test_a_name_is_put_together_however_it_is_streamed(route, monkeypatch, marks):
    async def turn_of(*names):
        pieces = [{"function": {"name": each}} for each in names]
        pieces += [{"function": {"arguments": "{}"}}]
        pieces[0]["id"] = "a"
        tools = "refund", "refund_preview", "gogo", "tu", "tutu"
        return await streamed_in(route, monkeypatch, [each | marks for each in pieces], tools)

    for names, whole in [
        (["refund", "_preview"], "refund_preview"),
        (["re", "fund", "", "_pre", "view"], "refund_preview"),
        (["refund", "refund_preview"], "refund_preview"),
        (["refund", "refund"], "refund"),
        (["refund", "_other"], "refund_other"),
        (["go", "go"], "gogo"),
    ]:
        turn = await turn_of(*names)
        assert (turn.calls, turn.cut_off) == ((ToolCall(whole, "{}"),), None)
    assert "two tools" in (await turn_of("tu", "tu")).cut_off


@streamed_only
@pytest.mark.parametrize("name", ["openai-chat"])
async def test_any_of_two_interleaved_calls_may_be_the_one_that_is_cut_off(route, monkeypatch):
    pieces = [
        tool_call("find", "{", "a") | {"index": 0},
        tool_call("find", "{}", "b") | {"index": 1},
        {"index": 0, "function": {"arguments": '"q": '}},
    ]
    assert "not JSON" in (await streamed_in(route, monkeypatch, pieces, ["find"])).cut_off


@streamed_only
@pytest.mark.parametrize("how", ["ends", "drops", "errs"])
async def test_a_broken_stream_is_cut_off(route, how):
    turn = await route.ask(replace(TWO, breaks=how))
    assert turn.cut_off
    assert ("Overloaded" in turn.cut_off, turn.text) == (how == "errs", "Let me look.")
    assert turn.is_transient == (how != "ends")
    assert not (await route.ask(replace(TWO, breaks="errs", error="invalid_request"))).is_transient


@streamed_only
async def test_text_arrives_before_the_stream_ends(route):
    route.server.finish.clear()
    async with asyncio.timeout(10):
        turn = await route.ask(DONE, on_text=lambda text: route.server.finish.set())
    assert turn.text == "Done."


@streamed_only
async def test_streamed_arguments_stay_as_written(route):
    written = ['{"q": "a", "q": "b"}', '{"q": "cu', "{}"]
    turn = await route.ask(Says(calls=[("a", "find", text) for text in written]))
    assert [call.arguments for call in turn.calls] == written
    assert (await route.ask(DONE, answered(turn))).text == "Done."


@streamed_only
async def test_a_server_that_does_not_stream_is_understood(route):
    turn = await route.ask((200, json.dumps(route.protocol.reply(TWO)).encode()))
    assert (route.heard, len(turn.calls), turn.cut_off) == (["Let me look."], 2, None)


@pytest.mark.parametrize("index", [{}, {"index": 0}], ids=["none", "same"])
@pytest.mark.parametrize("has_ids", [True, False])
def test_streamed_chat_calls_are_told_apart_without_an_index(index, has_ids):
    assembly = openai_chat.API.assembly()
    for id in "ab":
        begin = tool_call("find", '{"q":', id if has_ids else "")
        for piece in begin, {"function": {"arguments": f'"{id}"}}'}}:
            assembly.add({"choices": [{"delta": {"tool_calls": [piece | index]}}]})
    echo = {"function": {"name": "find", "arguments": ""}}
    assembly.add({"choices": [{"delta": {"tool_calls": [echo | index]}}]})
    calls = openai_chat.API.read(assembly.reply()).calls
    assert [parsed(call) for call in calls] == [{"q": "a"}, {"q": "b"}]


@whole_only
async def test_an_unreadable_or_ambiguous_reply_is_an_error(route):
    body = json.dumps(route.protocol.reply(Says(calls=[("a", "find", "[1]")])))
    twice = body.replace('"[1]"', "[1]").replace("[1]", '{"q": 1, "q": 2}')
    for reply, words in (twice, "q more than once"), (body[:-9], "is not a"), ("{}", "is not a"):
        with pytest.raises(ToolrailError, match=words):
            await route.ask((200, reply.encode()))


async def test_tool_choice_is_sent_in_the_apis_words(route, name):
    sent = []
    for choice in "auto", "none", "required", "find":
        await route.ask(DONE, tool_choice=choice)
        sent.append(route.sent.get("tool_choice"))
    expected = {
        "openai-chat": ["none", "required", {"type": "function", "function": {"name": "find"}}],
        "openai": ["none", "required", {"type": "function", "name": "find"}],
        "anthropic": [{"type": "none"}, {"type": "any"}, {"type": "tool", "name": "find"}],
    }
    assert sent == [None, *expected[name]]
    await route.ask(DONE, tool_choice="none", tools=(), all_tools=())
    assert not {"tools", "tool_choice"} & set(route.sent)


async def test_strict_and_options_reach_the_request(route, name):
    await route.ask(DONE)
    offered = ["find", "hidden"] if name == "anthropic" else ["find"]
    assert [tool["name"] for tool in route.tools if not tool.get("strict")] == offered
    await route.ask(DONE, settings={"strict": True, "options": {"max_tokens": 64_000, "new": 1}})
    assert [tool["name"] for tool in route.tools if tool["strict"]] == offered
    assert (route.sent["max_tokens"], route.sent["new"]) == (64_000, 1)


@pytest.mark.parametrize("name", ["openai"])
async def test_responses_stores_nothing(route):
    await route.ask(DONE)
    assert (route.sent["store"], route.sent["include"]) == (False, ["reasoning.encrypted_content"])


@pytest.mark.parametrize("name", ["anthropic"])
async def test_anthropic_caches_the_schemas_and_the_last_message(route):
    step = answered(await route.ask(TWO))
    await route.ask(DONE, step, step)
    results = route.history[-1]["content"]
    assert [result["is_error"] for result in results] == [False, True]
    assert route.tools[-1]["cache_control"] == results[-1]["cache_control"] == {"type": "ephemeral"}
    assert (json.dumps(route.sent).count("cache_control"), route.sent["max_tokens"]) == (2, 16_384)
    await route.ask(DONE, settings={"options": {"thinking": {"budget_tokens": 20_000}}})
    assert route.sent["max_tokens"] == 36_384


@whole_only
@pytest.mark.parametrize("name", ["anthropic"])
async def test_tools_past_anthropics_limit_are_not_strict(route):
    tools = tuple(spec(f"t{n}") for n in range(22))
    await route.ask(DONE, all_tools=tools, settings={"strict": True})
    assert [tool.get("strict") for tool in route.tools] == [True] * 20 + [None] * 2


@pytest.mark.parametrize("strict", [False, True])
async def test_awkward_schemas_are_taken_and_their_arguments_come_back(route, strict):
    tools = tuple(spec(name, input_schema=schema) for name, (schema, _) in SCHEMAS.items())
    offer = {"tools": tools, "all_tools": tools, "settings": {"strict": strict}}
    await route.ask(DONE, **offer)
    sent = {tool["name"]: tool.get("parameters") or tool["input_schema"] for tool in route.tools}
    calls = [(name, name, json.dumps(as_a_model_writes(name, sent[name]))) for name in SCHEMAS]
    turn = await route.ask(Says(calls=calls), **offer)
    assert [parsed(call) for call in turn.calls] == [given for _, given in SCHEMAS.values()]
    assert (await route.ask(DONE, answered(turn), **offer)).text == "Done."


@whole_only
@pytest.mark.parametrize("name", ["anthropic"])
async def test_the_tool_that_makes_a_grammar_too_large_goes_out_non_strict(route):
    fields = {f"field_{n}": {"type": "string"} for n in range(600)}
    large = {"type": "object", "properties": fields, "required": list(fields)}
    tools = FIND, spec("large", input_schema=large)
    await route.ask(DONE, all_tools=tools, settings={"strict": True})
    assert [tool.get("strict") for tool in route.tools] == [True, None]


@pytest.mark.parametrize("name", ["openai-chat"])
async def test_a_server_that_wants_roles_to_alternate_gets_that(route):
    step = answered(await route.ask(TWO))
    for model, roles in ("mistral", ["tool", "assistant", "user"]), ("m", ["tool", "tool", "user"]):
        await route.ask(DONE, step, "Sum up.", model=model)
        assert [each["role"] for each in route.history[-3:]] == roles


@whole_only
@pytest.mark.parametrize("name", ["openai-chat"])
async def test_thinking_that_is_only_in_the_total_counts_as_output(route):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 5110}
    reply = json.dumps(route.protocol.reply(DONE) | {"usage": usage}).encode()
    assert (await route.ask((200, reply))).output_tokens == 5010


def test_what_is_missing_is_named_in_one_line(name, monkeypatch, tmp_path):
    package = name.removesuffix("-chat")
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path)})
    with pytest.raises(ToolrailError, match=rf"^Unknown model.*{name}:NAME.*$"):
        Provider(name)
    with pytest.raises(ToolrailError, match=r"^Take stream out of options.*$"):
        Provider(f"{name}:m", options={"stream": True})
    with pytest.raises(ToolrailError, match=rf"^Set {package.upper()}_API_KEY.*$"):
        Provider(f"{name}:m")
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ToolrailError, match=rf"^.*pip install 'toolrail\[{package}\]'$"):
        Provider(f"{name}:m")


def test_no_sdk_is_imported_until_it_is_named():
    code = "import sys, toolrail.producers; print({'openai', 'anthropic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
