"""An npm registry and a Python index, each with one MCP server called `tiny`.

It prints its URL. `GET /downloads` lists the archives that it has sent.
"""

import hashlib
import io
import json
import tarfile
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

JAVASCRIPT = """#!/usr/bin/env node
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  console.log(JSON.stringify({ jsonrpc: "2.0", id: JSON.parse(line).id, result: { from: "npm" } }));
});
"""
PYTHON = """import json, sys
def main():
    for line in sys.stdin:
        answer = {"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": {"from": "pypi"}}
        print(json.dumps(answer), flush=True)
"""
PACKAGE = {"name": "tiny", "version": "1.0.0", "bin": {"tiny": "cli.js"}}
WHEEL = "tiny-1.0.0-py3-none-any.whl"


def tarball():
    data = io.BytesIO()
    files = {"package.json": json.dumps(PACKAGE), "cli.js": JAVASCRIPT}
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


def wheel():
    data = io.BytesIO()
    about = {
        "METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0.0\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\ntiny = tiny:main\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("tiny.py", PYTHON)
        for name, text in about.items():
            archive.writestr(f"tiny-1.0.0.dist-info/{name}", text)
    return data.getvalue()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        kind, body = pages.get(self.path, ("text/plain", b""))
        if self.path == "/downloads":
            body = json.dumps(downloads).encode()
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "max-age=3600")
        self.end_headers()
        return body

    def do_GET(self):
        if self.path.endswith((".tgz", ".whl")):
            downloads.append(self.path)
        self.wfile.write(self.do_HEAD())


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
base, archive, downloads = f"http://127.0.0.1:{server.server_port}", tarball(), []
dist = {"tarball": f"{base}/tiny.tgz", "shasum": hashlib.sha1(archive).hexdigest()}
versions = {"1.0.0": PACKAGE | {"dist": dist}}
listing = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
pages = {
    "/tiny": ("application/json", json.dumps(listing).encode()),
    "/tiny.tgz": ("application/octet-stream", archive),
    "/simple/tiny/": ("text/html", f'<a href="/{WHEEL}">{WHEEL}</a>'.encode()),
    f"/{WHEEL}": ("application/octet-stream", wheel()),
}
print(base, flush=True)
server.serve_forever()
