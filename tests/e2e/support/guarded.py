"""An MCP server over HTTP that wants a bearer token, and a scripted OAuth provider for it.

It prints its URL. `GET /expire` voids the access tokens, `GET /revoke` the refresh tokens too,
and `GET /seen` lists what the token endpoint has granted. Its argument is a client secret.
"""

import base64
import hashlib
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

secret = sys.argv[1] if sys.argv[1:] else None
access, refresh, codes, granted = {"static-key"}, set(), {}, []


def tokens(grant):
    granted.append(grant)
    number = len(granted)
    access.add(f"access-{number}")
    refresh.add(f"refresh-{number}")
    pair = {"access_token": f"access-{number}", "refresh_token": f"refresh-{number}"}
    return pair | {"token_type": "Bearer", "expires_in": 3600}


def result(message, headers):
    if message["method"] == "initialize":
        version = message["params"]["protocolVersion"]
        about = {"name": "guarded", "version": "1"}
        return {
            "protocolVersion": version,
            "capabilities": {"tools": {}},
            "serverInfo": about,
        }
    if message["method"] == "tools/list":
        return {"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]}
    said = f"{headers['Authorization']} {headers['X-Team']}"
    return {"content": [{"type": "text", "text": said}]}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in ({"Content_Type": "application/json"} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if body is not None:
            self.wfile.write(json.dumps(body, indent=1).encode())

    def event(self, lines):
        self.reply(200, Content_Type="text/event-stream")
        self.wfile.write(f"{lines}\r\n".encode())

    def challenge(self):
        where = f"{base}/.well-known/oauth-protected-resource/mcp"
        self.reply(401, WWW_Authenticate=f'Bearer resource_metadata="{where}"')

    def is_known(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ") in access

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if url.path.startswith("/.well-known/oauth-protected-resource"):
            found = {"resource": f"{base}/mcp", "authorization_servers": [base]}
            self.reply(200, found)
        elif url.path == "/.well-known/oauth-authorization-server":
            places = ["authorization", "token", "registration"]
            found = {f"{place}_endpoint": f"{base}/{place}" for place in places}
            found["code_challenge_methods_supported"] = ["S256"]
            self.reply(200, found | {"issuer": base})
        elif url.path == "/authorization":
            codes["code"] = query
            back = urlencode({"code": "code", "state": query["state"]})
            self.reply(302, Location=f"{query['redirect_uri']}?{back}")
        elif url.path in ("/expire", "/revoke"):
            access.clear()
            if url.path == "/revoke":
                refresh.clear()
            self.reply(200)
        elif url.path == "/seen":
            self.reply(200, granted)
        elif resumed := self.headers["Last-Event-ID"]:
            answer = {"jsonrpc": "2.0", "id": int(resumed), "result": {}}
            lines = json.dumps(answer, indent=1).splitlines()
            self.event("".join(f"data: {line}\r\n" for line in lines))
        elif url.path == "/mcp" and not self.is_known():
            self.challenge()
        else:
            self.reply(405 if url.path == "/mcp" else 404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/registration":
            self.reply(201, json.loads(body) | {"client_id": "registered"})
        elif self.path == "/token":
            self.token(dict(parse_qsl(body)))
        elif self.path == "/away":
            self.reply(307, Location=f"{base.replace('127.0.0.1', 'localhost')}/mcp")
        elif not self.is_known():
            self.challenge()
        elif "id" not in (message := json.loads(body)):
            self.reply(202)
        elif message["method"] == "x/fail":
            self.reply(500, "private words")
        elif message["method"] == "x/later":
            self.event(f"id: {message['id']}\r\nretry: 50\r\ndata:\r\n")
        elif message["method"] == "x/forget":
            self.reply(404)
        else:
            answer = {"id": message["id"], "result": result(message, self.headers)}
            self.reply(200, answer | {"jsonrpc": "2.0"}, Mcp_Session_Id="session")

    def token(self, form):
        login = base64.b64encode(f"known:{secret}".encode()).decode()
        basic = self.headers["Authorization"] == f"Basic {login}"
        digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
        proof = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        if secret and not basic and form.get("client_secret") != secret:
            self.reply(401, {"error": "invalid_client"})
        elif codes.pop(form.get("code"), {}).get("code_challenge") == proof:
            self.reply(200, tokens("code"))
        elif form.get("refresh_token") in refresh:
            refresh.remove(form["refresh_token"])
            self.reply(200, tokens("refresh"))
        else:
            self.reply(400, {"error": "invalid_grant"})


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
base = f"http://127.0.0.1:{server.server_port}"
print(f"{base}/mcp", flush=True)
server.serve_forever()
