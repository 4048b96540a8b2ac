"""An MCP server that misbehaves on request, and outlives the end of its input."""

import base64
import json
import os
import sys
import time

TOOLS = ["greet", "crash", "hang", "flood", "cancelled", "form", "about"]
TOOLS += ["grow", "crawl", "draw", "plod"]
cancelled = 0


def notify(method, **params):
    said = {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}
    print(json.dumps(said), flush=True)


print("Starting up, on the wrong stream", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params", {})
    if method == "notifications/cancelled":
        cancelled += 1
    if "id" not in request or params.get("name") == "hang":
        continue
    if method == "initialize":
        result = {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": {"name": "fixture", "version": "1"},
        }
    elif method == "tools/list":
        start = int(params.get("cursor", 0))
        page = TOOLS[start : start + 3]
        result = {
            "tools": [{"name": n, "inputSchema": {"type": "object"}} for n in page]
        }
        if TOOLS[start + 3 :]:
            result["nextCursor"] = str(start + 3)
    elif params["name"] == "grow":
        TOOLS.append("grown")
        notify("tools/list_changed")
        result = {"content": [{"type": "text", "text": "more"}]}
    elif params["name"] == "crawl":
        token = params["_meta"]["progressToken"]
        notify("progress", progressToken="other", progress=9)
        notify("progress", progressToken=token, progress=1, total=4, message="A start")
        continue
    elif params["name"] == "plod":
        token = params["_meta"]["progressToken"]
        for done in range(params["arguments"]["seconds"] * 4):
            notify("progress", progressToken=token, progress=done)
            time.sleep(0.25)
        result = {"content": [{"type": "text", "text": "arrived"}]}
    elif params["name"] == "draw":
        data = base64.b64encode(b"x" * params["arguments"]["bytes"]).decode()
        result = {"content": [{"type": "image", "mimeType": "image/png", "data": data}]}
    elif params["name"] == "crash":
        sys.exit("out of cheese")
    elif params["name"] == "about":
        about = {"pid": os.getpid(), "args": sys.argv[1:], "key": os.getenv("KEY")}
        about["namespace"] = os.readlink("/proc/self/ns/pid")
        result = {"content": [{"type": "text", "text": json.dumps(about)}]}
    elif params["name"] == "form":
        form = {"message": "Who?", "requestedSchema": params["arguments"]}
        ask = {"jsonrpc": "2.0", "id": "form", "method": "elicitation/create"}
        print(json.dumps(ask | {"params": form}), flush=True)
        filled = json.loads(sys.stdin.readline())["result"]
        result = {"content": [{"type": "text", "text": json.dumps(filled)}]}
    else:
        size = params.get("arguments", {}).get("bytes", 0)
        text = {"greet": "hello", "flood": "x" * size, "cancelled": str(cancelled)}
        text["grown"] = "new"
        result = {"content": [{"type": "text", "text": text[params["name"]]}]}
    print(
        json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}),
        flush=True,
    )
time.sleep(600)
