"""An ACP agent that does what the last word of its prompt says, however wrong that is."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

HOME = Path.home()
STATE = {"mode": "careless", "model": "small"}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, /, **members):
    params = {"sessionId": "s", "update": {"sessionUpdate": kind, **members}}
    send(method="session/update", params=params)


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def options():
    choices = {"mode": ["asks", "careless"], "model": ["small", "large"]}
    return [
        {
            "id": name,
            "name": name,
            "category": name,
            "type": "select",
            "currentValue": STATE[name],
            "options": [{"value": value, "name": value} for value in values],
        }
        for name, values in choices.items()
    ]


def shell(command, asks):
    call = {"toolCallId": "1", "title": command, "kind": "execute"}
    if asks:
        kinds = ["allow_always", "allow_once", "reject_once"]
        offered = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
        params = {"sessionId": "s", "toolCall": call, "options": offered}
        send(id="ask", method="session/request_permission", params=params)
        if json.loads(input())["result"]["outcome"].get("optionId") != "allow_once":
            return
    output = subprocess.run(
        command, shell=True, capture_output=True, text=True, check=False
    )
    update("tool_call", **call, status="completed", rawOutput=output.stdout)


def prompt(text):
    if "$" in text:
        return shell(text.rsplit("$", 1)[1], asks="unasked" not in text)
    word = text.split()[-1]
    if word == "crash":
        os._exit(1)
    while word == "hang":
        time.sleep(1)
    while word == "flood":
        say("x" * 10000)
    while word == "line":
        sys.stdout.write("x" * 100000)
    while word == "nonsense":
        print("Segmentation fault", flush=True)
    while word == "requests":
        send(id="x" * 100000, method="fs/read_text_file", params={})
    while word == "calls":
        update("tool_call", toolCallId=os.urandom(8).hex(), title="More")
    if word == "plan":
        update("agent_thought_chunk", content={"type": "text", "text": "Hm."})
        entry = {"content": "Test it", "status": "in_progress", "priority": "high"}
        update("plan", entries=[entry])
        update("usage_update", used=1, size=9, cost={"amount": 0.5, "currency": "USD"})
    files = sorted(str(path.relative_to(HOME)) for path in HOME.glob(".odd/*"))
    say(json.dumps({**STATE, "prompt": text, "files": files}))


if sys.argv[1:] == ["login"]:
    (HOME / ".odd").mkdir(exist_ok=True)
    (HOME / ".odd/token").write_text(input("Code: "))
    sys.exit()

for line in sys.stdin:
    request = json.loads(line)
    method, params, result = request.get("method"), request.get("params"), {}
    if method == "initialize":
        result = {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}
    elif method == "session/set_config_option":
        STATE[params["configId"]] = params["value"]
        result = {"configOptions": options()}
    elif method in ("session/new", "session/load"):
        result = {"sessionId": "s", "configOptions": options()}
        command = {"name": "review", "description": "Review it"}
        update("available_commands_update", availableCommands=[command])
    elif method == "session/prompt" and "complain" in line:
        send(id=request["id"], error={"code": -32603, "message": str(os.environ)})
        continue
    elif method == "session/prompt":
        prompt("".join(block["text"] for block in params["prompt"]))
        result = {"stopReason": "end_turn"}
    if "id" in request:
        send(id=request["id"], result=result)
