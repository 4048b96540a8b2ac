"""Asks its proxy for each `METHOD TARGET` argument, and prints the status and the body."""

import os
import socket
import sys
from http.client import HTTPResponse
from urllib.parse import urlsplit

proxy = urlsplit(os.environ["https_proxy"])
for asked in sys.argv[1:]:
    with socket.create_connection((proxy.hostname, proxy.port)) as link:
        requests = [f"{asked} HTTP/1.1\r\nHost: forged.test\r\n\r\n"]
        if asked.startswith("CONNECT"):
            requests.append("GET /inside HTTP/1.1\r\nHost: tunnel.test\r\n\r\n")
        for request in requests:
            link.sendall(request.encode())
            response = HTTPResponse(link)
            response.begin()
            if response.status != 200 or not request.startswith("CONNECT"):
                print(response.status, response.read().decode().strip())
                break
