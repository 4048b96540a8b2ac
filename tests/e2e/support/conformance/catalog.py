"""The tools, prompts and resources that the conformance suite calls by name.

A handler takes the request's context and its arguments, and returns content blocks.
"""

import json

import anyio
from mcp.server import subscriptions
from questions import ROOTS, ask, form, lacking, modern, sample

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
WAV = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQIAAACAgA=="
IMAGE = {"type": "image", "mimeType": "image/png", "data": PNG}
NAME = form("Who are you?", name="string")
CONFIRM = form("Go on?", ok="boolean")

TEMPLATE = "test://template/{id}/data"
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Always the same"},
    "test://static-binary": {"mimeType": "image/png", "blob": PNG},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Worth watching"},
}
TOOLS, PROMPTS, SCHEMAS = {}, {}, {}
changes = subscriptions.InMemorySubscriptionBus()


class Failure(Exception):
    """Becomes a tool result with `isError`."""


def tool(handler):
    TOOLS[handler.__name__] = handler
    return handler


def prompt(handler):
    PROMPTS[handler.__name__] = handler
    return handler


def text(value):
    shown = value if isinstance(value, str) else json.dumps(value)
    return {"type": "text", "text": shown}


def embedded(uri):
    resource = {"uri": uri, "mimeType": "text/plain", "text": "Carried inline"}
    return {"type": "resource", "resource": resource}


def fixed(table, name, *blocks):
    async def handler(ctx):
        return blocks

    table[name] = handler


def asking(table, name, state=None, **questions):
    async def handler(ctx):
        answers = await ask(ctx, state, **questions)
        return [text(answers), text("state-ok")] if state else [text(answers)]

    table[name] = handler


# The suite calls the first tool without arguments, so that one must need none.
fixed(TOOLS, "test_simple_text", text("Plain words"))
fixed(TOOLS, "test_image_content", IMAGE)
fixed(
    TOOLS, "test_audio_content", {"type": "audio", "mimeType": "audio/wav", "data": WAV}
)
fixed(TOOLS, "test_embedded_resource", embedded("test://embedded-resource"))
fixed(TOOLS, "test_multiple_content_types", text("Three"), IMAGE, embedded("test://3"))
fixed(PROMPTS, "test_simple_prompt", text("Say something"))
fixed(PROMPTS, "test_prompt_with_image", IMAGE, text("What colour is it?"))

ROUND = "test_input_required_result"
EVERYTHING = {"user_name": NAME, "greeting": sample("Say hello"), "client_roots": ROOTS}
asking(TOOLS, "test_missing_capability", reply=sample("Say hello"))
asking(TOOLS, "test_streaming_elicitation", user_name=NAME)
asking(TOOLS, f"{ROUND}_elicitation", user_name=NAME)
asking(TOOLS, f"{ROUND}_sampling", capital_question=sample("Name a capital"))
asking(TOOLS, f"{ROUND}_list_roots", client_roots=ROOTS)
asking(TOOLS, f"{ROUND}_request_state", "asked", confirm=CONFIRM)
asking(TOOLS, f"{ROUND}_tampered_state", "asked", confirm=CONFIRM)
asking(TOOLS, f"{ROUND}_multiple_inputs", "asked", **EVERYTHING)
asking(PROMPTS, f"{ROUND}_prompt", user_context=form("About what?", context="string"))

STATUSES = ["active", "inactive", "pending"]
DEFAULTS = form(
    "Change what is wrong",
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": STATUSES, "default": "active"},
    verified={"type": "boolean", "default": True},
)
PLAIN = {"type": "string", "enum": ["option1", "option2"]}
TITLED = [{"const": "value1", "title": "One"}, {"const": "value2", "title": "Two"}]
ENUMS = form(
    "Take your pick",
    untitledSingle=PLAIN,
    titledSingle={"type": "string", "oneOf": TITLED},
    legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["A", "B"]},
    untitledMulti={"type": "array", "items": PLAIN},
    titledMulti={"type": "array", "items": {"anyOf": TITLED}},
)
asking(TOOLS, "test_elicitation_sep1034_defaults", form=DEFAULTS)
asking(TOOLS, "test_elicitation_sep1330_enums", form=ENUMS)


@tool
async def test_sampling(ctx, prompt):
    return [text(await ask(ctx, reply=sample(prompt)))]


@tool
async def test_elicitation(ctx, message):
    question = form(message, username="string", email="string")
    return [text(await ask(ctx, form=question))]


@tool
async def test_input_required_result_multi_round(ctx):
    if ctx.params.get("requestState") != "second":
        await ask(ctx, "first", step1=NAME)
    return [text(await ask(ctx, "second", step2=form("Which?", color="string")))]


@tool
async def test_input_required_result_capabilities(ctx):
    possible = {name: q for name, q in EVERYTHING.items() if not lacking(ctx, q)}
    return [text(await ask(ctx, **possible))]


@tool
async def test_error_handling(ctx):
    raise Failure("Failed, as asked")


@tool
async def test_tool_with_logging(ctx):
    for stage in ("start", "middle", "end"):
        await ctx.session.send_log_message(
            "info", stage, related_request_id=ctx.request_id
        )
        await anyio.sleep(0.02)
    return [text("Logged")]


TOOLS["test_logging_tool"] = test_tool_with_logging


@tool
async def test_tool_with_progress(ctx):
    for done in (0, 50, 100):
        await ctx.session.report_progress(done, 100)
        await anyio.sleep(0.02)
    return [text("Finished")]


@tool
async def test_trigger_tool_change(ctx):
    await changes.publish(subscriptions.ToolsListChanged())
    if not modern(ctx):
        await ctx.session.send_tool_list_changed()
    return [text("Announced")]


@tool
async def test_trigger_prompt_change(ctx):
    await changes.publish(subscriptions.PromptsListChanged())
    if not modern(ctx):
        await ctx.session.send_prompt_list_changed()
    return [text("Announced")]


async def echo(ctx, **arguments):
    return [text(arguments)]


TOOLS["test_header_parameter"] = TOOLS["json_schema_2020_12_tool"] = echo
SCHEMAS["test_header_parameter"] = {
    "type": "object",
    "properties": {"region": {"type": "string", "x-mcp-header": "Region"}},
}
SCHEMAS["json_schema_2020_12_tool"] = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "place", "type": "string"}},
    "properties": {"to": {"$ref": "#/$defs/address"}, "cc": {"$ref": "#place"}},
    "allOf": [{"anyOf": [{"required": ["to"]}, {"required": ["cc"]}]}],
    "if": {"required": ["cc"]},
    "then": {"minProperties": 2},
    "else": {"maxProperties": 1},
    "additionalProperties": False,
}


@prompt
async def test_prompt_with_arguments(ctx, arg1, arg2):
    return [text(f"Compare {arg1} with {arg2}")]


@prompt
async def test_prompt_with_embedded_resource(ctx, resourceUri):
    return [embedded(resourceUri), text("Sum it up")]
