"""An MCP server on the official SDK, which keeps a journal that outlasts its restarts.

Usage: python -B restartable.py (http | json | 401 | sse) PORT JOURNAL

`json` is Streamable HTTP with plain JSON responses, and `401` gives that status for an
unknown session. It prints its URL when it listens.
The journal gets a line for each call that runs, and for what sets a session up.
"""

import json
import os
import socket
import sys
import warnings

import anyio
import uvicorn
from mcp.server import subscriptions
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.sse import SseServerTransport
from mcp.shared.exceptions import MCPDeprecationWarning

warnings.simplefilter("ignore", MCPDeprecationWarning)
transport, port, journal = sys.argv[1:]
TOOLS = ["run", "crash", "reset", "go_stale", "refuse", "ask", "announce"]
COMPLETE = {"resultType": "complete"}
changes = subscriptions.InMemorySubscriptionBus()
is_refusing = False


def note(line):
    with open(journal, "a") as file:
        print(line, file=file)


async def list_tools(ctx, params):
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]
    return COMPLETE | {"tools": tools, "ttlMs": 0, "cacheScope": "private"}


async def call_tool(ctx, params):
    global is_refusing
    text = params.arguments["tag"]
    note(f"call {text}")
    connections = list(web.server_state.connections)
    match params.name:
        case "crash":
            os._exit(1)
        case "reset":
            for connection in connections:
                connection.transport.abort()
        case "go_stale":
            # As after a reboot, the peer learns that these are gone only by using them.
            for connection in connections:
                connection.data_received = lambda _, it=connection: it.transport.abort()
        case "refuse":
            is_refusing = True
        case "ask":
            schema = {"type": "object", "properties": {}}
            answer = await ctx.session.elicit_form(text, schema, ctx.request_id)
            text = answer.action
        case "announce":
            await changes.publish(subscriptions.PromptsListChanged())
            await ctx.session.send_prompt_list_changed()
    return COMPLETE | {"content": [{"type": "text", "text": text}]}


def noting(describe):
    async def handler(ctx, params):
        note(describe(params))
        return {}

    return handler


class Fixture(Server):
    def create_initialization_options(self):
        options = NotificationOptions(tools_changed=True)
        return super().create_initialization_options(options)


server = Fixture(
    "restartable",
    version="1",
    instructions='Call "run" first.\n\tThen wait: ünïcödé </b>',
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_set_logging_level=noting(lambda params: f"level {params.level}"),
    on_subscribe_resource=noting(lambda params: f"subscribe {params.uri}"),
    on_unsubscribe_resource=noting(lambda params: f"unsubscribe {params.uri}"),
    on_subscriptions_listen=subscriptions.ListenHandler(changes),
)
sse = SseServerTransport("/messages")
streamable = server.streamable_http_app(json_response=transport == "json")


async def reply(send, status):
    await send({"type": "http.response.start", "status": status})
    await send({"type": "http.response.body"})


async def legacy(scope, receive, send):
    if scope["method"] == "GET":
        async with sse.connect_sse(scope, receive, send) as streams:
            await server.run(*streams, server.create_initialization_options())
    elif scope["path"] == "/messages":
        await sse.handle_post_message(scope, receive, send)
    else:
        await reply(send, 405)


async def app(scope, receive, send):
    if scope["type"] != "http":
        return await streamable(scope, receive, send)
    received = [await receive()]
    while received[-1].get("more_body"):
        received.append(await receive())
    message = json.loads(b"".join(part.get("body", b"") for part in received) or "{}")
    method = message.get("method", scope["method"])
    if is_refusing and "id" in message and method != "initialize":
        return await reply(send, 404)

    async def replay():
        return received.pop(0) if received else await receive()

    async def send_and_note(event):
        if transport == "401" and event.get("status") == 404:
            event["status"] = 401
        is_taken = event.get("status") in (200, 202)
        if is_taken and method in ("initialize", "notifications/initialized", "GET"):
            note(method)
        await send(event)

    await (legacy if transport == "sse" else streamable)(scope, replay, send_and_note)


listener = socket.create_server(("127.0.0.1", int(port)))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
web = uvicorn.Server(uvicorn.Config(app, lifespan="on", log_level="critical"))
print(f"http://127.0.0.1:{port}/mcp", flush=True)
anyio.run(web.serve, [listener])
