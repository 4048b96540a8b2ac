"""An MCP server with COUNT tools, each described in BYTES bytes. A call gives images."""

import json
import sys

count, size = map(int, sys.argv[1:])
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    result: dict[str, object]
    if request["method"] == "initialize":
        result = {
            "protocolVersion": request["params"]["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "sized", "version": "1"},
        }
    elif request["method"] == "tools/list":
        tool = {"description": "x" * size, "inputSchema": {"type": "object"}}
        result = {"tools": [{"name": f"t{n}", **tool} for n in range(count)]}
    else:
        image = {"type": "image", "mimeType": "image/png", "data": "eA=="}
        result = {"content": [image] * request["params"]["arguments"]["images"]}
    answer = {"jsonrpc": "2.0", "id": request["id"], "result": result}
    print(json.dumps(answer), flush=True)
