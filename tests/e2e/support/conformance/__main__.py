"""A server for the MCP conformance suite, in both protocol eras, on the official SDK.

Usage: python -B conformance (stdio | http | sse)

`http` and `sse` listen on a free loopback port, and print their URL as the first line.
"""

import inspect
import re
import socket
import sys
import warnings

import anyio
import uvicorn
from catalog import PROMPTS, RESOURCES, SCHEMAS, TEMPLATE, TOOLS, Failure, changes, text
from mcp import MCPError
from mcp.server.caching import CacheHint
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.sse import SseServerTransport
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import ListenHandler
from mcp.shared.exceptions import MCPDeprecationWarning
from mcp_types import INVALID_PARAMS
from questions import InputRequired

# Logging is deprecated in 2026-07-28, but the suite tests it.
warnings.simplefilter("ignore", MCPDeprecationWarning)
# The SDK drops this from a 2025-11-25 result, unless it is the only member.
COMPLETE = {"resultType": "complete"}


def parameters(handler):
    found = list(inspect.signature(handler).parameters.values())[1:]
    return [p.name for p in found if p.kind != p.VAR_KEYWORD]


def entry(name, **rest):
    return {"name": name, "description": name.replace("_", " "), **rest}


def tool_entry(name):
    required = parameters(TOOLS[name])
    properties = {parameter: {"type": "string"} for parameter in required}
    schema = {"type": "object", "properties": properties, "required": required}
    return entry(name, inputSchema=SCHEMAS.get(name, schema))


def prompt_entry(name):
    arguments = [{"name": p, "required": True} for p in parameters(PROMPTS[name])]
    return entry(name, arguments=arguments)


def always(**result):
    async def handler(ctx, params):
        return COMPLETE | result if result else {}

    return handler


def start(table, ctx, params):
    if params.name not in table:
        raise MCPError(INVALID_PARAMS, f"There is no {params.name}")
    try:
        return table[params.name](ctx, **(params.arguments or {}))
    except TypeError as error:
        raise MCPError(INVALID_PARAMS, str(error)) from None


async def call_tool(ctx, params):
    try:
        return COMPLETE | {"content": list(await start(TOOLS, ctx, params))}
    except Failure as failure:
        return COMPLETE | {"content": [text(str(failure))], "isError": True}
    except InputRequired as required:
        return required.result


async def get_prompt(ctx, params):
    try:
        blocks = await start(PROMPTS, ctx, params)
    except InputRequired as required:
        return required.result
    return COMPLETE | {"messages": [{"role": "user", "content": b} for b in blocks]}


async def read_resource(ctx, params):
    uri = params.uri
    if match := re.fullmatch(TEMPLATE.format(id="([^/]+)"), uri):
        found = {"mimeType": "text/plain", "text": f"Record {match[1]}"}
    elif not (found := RESOURCES.get(uri)):
        raise MCPError(INVALID_PARAMS, "There is no such resource", {"uri": uri})
    return COMPLETE | {"contents": [{"uri": uri, **found}]}


class Fixture(Server):
    def create_initialization_options(self):
        # The SDK's HTTP transport calls this without arguments.
        every_list = NotificationOptions(True, True, True)
        return super().create_initialization_options(every_list)


LISTS = ["tools", "prompts", "resources", "resources/templates"]
CACHED = ["resources/read", *(f"{kind}/list" for kind in LISTS)]
server = Fixture(
    "conformance",
    version="1",
    cache_hints=dict.fromkeys(CACHED, CacheHint()),
    on_list_tools=always(tools=[tool_entry(name) for name in TOOLS]),
    on_call_tool=call_tool,
    on_list_prompts=always(prompts=[prompt_entry(name) for name in PROMPTS]),
    on_get_prompt=get_prompt,
    on_list_resources=always(resources=[entry(uri, uri=uri) for uri in RESOURCES]),
    on_list_resource_templates=always(
        resourceTemplates=[entry("record", uriTemplate=TEMPLATE)]
    ),
    on_read_resource=read_resource,
    on_subscribe_resource=always(),
    on_unsubscribe_resource=always(),
    on_subscriptions_listen=ListenHandler(changes),
    on_completion=always(completion={"values": []}),
    on_set_logging_level=always(),
)
# The key is this process's own, so a retry must reach the process that asked.
sealing = RequestStateSecurity.ephemeral()
server.middleware.append(RequestStateBoundary(sealing, default_audience=server.name))
sse = SseServerTransport("/messages")


async def serve(transport):
    async with transport as streams:
        await server.run(*streams, server.create_initialization_options())


async def sse_app(scope, receive, send):
    if (scope["method"], scope["path"]) == ("GET", "/sse"):
        await serve(sse.connect_sse(scope, receive, send))
    elif (scope["method"], scope["path"]) == ("POST", "/messages"):
        await sse.handle_post_message(scope, receive, send)
    else:
        # A client that tries Streamable HTTP first falls back on these.
        status = 405 if scope["path"] == "/sse" else 404
        await send({"type": "http.response.start", "status": status})
        await send({"type": "http.response.body"})


def listen(app, path, lifespan):
    listener = socket.create_server(("127.0.0.1", 0))
    # Accepted connections inherit this. Without it, each reply waits for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}{path}", flush=True)
    config = uvicorn.Config(
        app, lifespan=lifespan, log_level="warning", timeout_graceful_shutdown=1
    )
    uvicorn.Server(config).run([listener])


match sys.argv[1:]:
    case ["stdio"]:
        anyio.run(serve, stdio_server())
    case ["http"]:
        listen(server.streamable_http_app(), "/mcp", "on")
    case ["sse"]:
        listen(sse_app, "/sse", "off")
    case _:
        sys.exit(__doc__)
