"""An API that wants a key, with a git repository. It also serves as an upstream proxy.

Usage: api.py FOLDER KEY [tls]. It prints its port, and adds each request to FOLDER/heard.
"""

import base64
import gzip
import http.server
import json
import os
import socket
import ssl
import subprocess
import sys
import threading

FOLDER, KEY = sys.argv[1:3]


class Api(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def record(self, body=b""):
        headers = {
            name.lower(): ", ".join(self.headers.get_all(name)) for name in self.headers
        }
        heard = {"method": self.command, "path": self.path, "headers": headers}
        heard.update(
            body=body.decode("latin-1"), peer=self.client_address[1], login=self.login()
        )
        with open(f"{FOLDER}/heard", "a") as file:
            print(json.dumps(heard), file=file)

    def login(self):
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        return base64.b64decode(token).decode() if scheme == "Basic" else token

    def reply(self, status, body, headers=(), reason=None):
        self.send_response(status, reason)
        for name, value in [("content-length", len(body)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def chunks(self):
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size + 2)[:-2]
        self.rfile.readline()

    def do_GET(self):
        if self.path == "/duplex":
            return self.duplex()
        if "transfer-encoding" in self.headers:
            body = b"".join(self.chunks())
        else:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.record(body)
        quoted = f"{self.headers['authorization']} is {self.login()}"
        if KEY not in [*self.login().split(":"), self.headers["x-api-key"]]:
            self.reply(401, b"who?", [("www-authenticate", 'Basic realm="api"')])
        elif self.path == "/quote":
            self.reply(400, quoted.encode(), [("x-quoted", quoted)], quoted)
        elif self.path == "/gzip":
            self.reply(
                200, gzip.compress(quoted.encode()), [("content-encoding", "gzip")]
            )
        elif self.path.startswith("/away?"):
            self.reply(307, b"", [("location", self.path.partition("?")[2])])
        elif self.path == "/socket" and self.headers["upgrade"] == "websocket":
            self.wfile.write(
                b"HTTP/1.1 101 Go\r\nupgrade: websocket\r\nconnection: upgrade\r\n\r\n"
            )
            self.wfile.write(self.rfile.readline().strip() + f" {quoted}\n".encode())
            self.close_connection = True
        elif self.path.startswith("/repo/"):
            self.git(body)
        else:
            self.reply(200, b"hello\n")
            self.close_connection |= self.path == "/last"

    do_POST = do_TRACE = do_GET

    def duplex(self):
        """Sends each chunk of the request back before it reads the next."""
        self.record()
        self.wfile.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        for chunk in self.chunks():
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def git(self, body):
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": FOLDER,
            "GIT_HTTP_EXPORT_ALL": "1",
        }
        env.update(
            PATH_INFO=path,
            QUERY_STRING=query,
            REQUEST_METHOD=self.command,
            REMOTE_USER="me",
        )
        env.update(CONTENT_TYPE=self.headers.get("content-type", ""))
        ran = subprocess.run(
            ["git", "http-backend"],
            input=body,
            env=env,
            capture_output=True,
            check=False,
        )
        head, _, body = ran.stdout.partition(b"\r\n\r\n")
        self.reply(
            200, body, [line.split(": ", 1) for line in head.decode().split("\r\n")]
        )

    def do_CONNECT(self):
        self.record()
        far = socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2])))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")

        def copy(source, sink):
            while piece := source.recv(65536):
                sink.sendall(piece)

        threading.Thread(target=copy, args=(far, self.connection), daemon=True).start()
        copy(self.connection, far)
        self.close_connection = True


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Api)
if sys.argv[3:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{FOLDER}/server.pem")
    server.socket = context.wrap_socket(
        server.socket, server_side=True, do_handshake_on_connect=False
    )
server.handle_error = lambda *_: None
subprocess.run(
    ["git", "init", "-q", "--bare", "-b", "main", f"{FOLDER}/repo"], check=True
)
print(server.server_address[1], flush=True)
server.serve_forever()
