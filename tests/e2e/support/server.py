"""An MCP server that misbehaves on request, and outlives the end of its input."""

import json
import os
import sys
import time

TOOLS = ["greet", "crash", "hang", "flood", "cancelled", "form", "about"]
cancelled = 0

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
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "fixture", "version": "1"},
        }
    elif method == "tools/list":
        result = {
            "tools": [{"name": n, "inputSchema": {"type": "object"}} for n in TOOLS]
        }
    elif params["name"] == "crash":
        sys.exit("out of cheese")
    elif params["name"] == "about":
        about = {"pid": os.getpid(), "args": sys.argv[1:], "key": os.getenv("KEY")}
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
        result = {"content": [{"type": "text", "text": text[params["name"]]}]}
    print(
        json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}),
        flush=True,
    )
time.sleep(600)
