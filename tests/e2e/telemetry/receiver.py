"""An OTLP receiver on loopback, for both protocols, which writes down all that it is sent.

Usage: receiver.py FILE [CERTIFICATE KEY]. It prints its gRPC port and its HTTP port.
With a certificate it speaks TLS, and requires that same certificate of its clients.
"""

import gzip
import json
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

record, *tls = map(Path, sys.argv[1:])
writing = threading.Lock()


def plain(value):
    held = getattr(value, value.WhichOneof("value"))
    return list(map(plain, held.values)) if value.HasField("array_value") else held


def members(attributes):
    return {pair.key: plain(pair.value) for pair in attributes}


def keep(request, protocol, headers):
    for batch in request.resource_spans:
        for span in (span for scope in batch.scope_spans for span in scope.spans):
            line = members(span.attributes) | {
                "name": span.name,
                "kind": span.SpanKind.Name(span.kind),
                "trace": span.trace_id.hex(),
                "state": span.trace_state,
                "id": span.span_id.hex(),
                "parent": span.parent_span_id.hex(),
                "links": [link.trace_id.hex() for link in span.links],
                "failed": span.status.code == span.status.STATUS_CODE_ERROR,
                "events": len(span.events),
                "resource": members(batch.resource.attributes),
                "protocol": protocol,
                "headers": headers,
                "whole": str(span),
            }
            with writing, record.open("a") as file:
                file.write(json.dumps(line) + "\n")


class Grpc(service.TraceServiceServicer):
    def Export(self, request, context):
        keep(request, "grpc", dict(context.invocation_metadata()))
        return messages.ExportTraceServiceResponse()


class Http(BaseHTTPRequestHandler):
    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers["content-length"]))
        if headers.get("content-encoding") == "gzip":
            body = gzip.decompress(body)
        if self.path == "/v1/traces":
            request = messages.ExportTraceServiceRequest.FromString(body)
            keep(request, "http/protobuf", headers)
        self.send_response(200 if self.path == "/v1/traces" else 404)
        self.send_header("content-length", "0")
        self.end_headers()


record.touch()
over_grpc = grpc.server(ThreadPoolExecutor(2))
service.add_TraceServiceServicer_to_server(Grpc(), over_grpc)
over_http = ThreadingHTTPServer(("127.0.0.1", 0), Http)
if tls:
    certificate, key = (path.read_bytes() for path in tls)
    credentials = grpc.ssl_server_credentials([(key, certificate)], certificate, True)
    grpc_port = over_grpc.add_secure_port("127.0.0.1:0", credentials)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls[0])
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(*tls)
    over_http.socket = context.wrap_socket(over_http.socket, server_side=True)
else:
    grpc_port = over_grpc.add_insecure_port("127.0.0.1:0")
over_grpc.start()
print(grpc_port, over_http.server_port, flush=True)
over_http.serve_forever()
