"""tls_relay.py COMMAND... carries the command's plain HTTP to the endpoint in TLS, and prints how it streamed bodies.

MinIO's client signs chunks only when it believes that there is no TLS.
"""

import os
import re
import socket
import ssl
import subprocess
import sys
import threading

host, port = os.environ["AWS_ENDPOINT_URL"].removeprefix("https://").split(":")
listener = socket.create_server(("127.0.0.1", 0))


def read_head(stream):
    head = b"".join(iter(lambda: stream.readline() or b"\r\n", b"\r\n"))
    length = re.search(rb"(?im)^content-length: (\d+)", head)
    return head, int(length[1]) if length else 0


def relay(client):
    server = ssl.create_default_context().wrap_socket(socket.create_connection((host, port)), server_hostname=host)
    with client, server, client.makefile("rb") as requests:
        head, length = read_head(requests)
        for way in re.findall(rb"(?im)^x-amz-content-sha256: (STREAMING[-\w]+)", head):
            print(way.decode(), flush=True)
        head = head.replace(f" http://{host}:{port}".encode(), b" ", 1)
        server.sendall(head + b"connection: close\r\n\r\n" + requests.read(length))
        while reply := server.recv(65536):
            client.sendall(reply)


def serve():
    while True:
        threading.Thread(target=relay, args=listener.accept()[:1], daemon=True).start()


threading.Thread(target=serve, daemon=True).start()
proxy = f"http://127.0.0.1:{listener.getsockname()[1]}"
sys.exit(subprocess.call(sys.argv[1:], env=os.environ | {"HTTP_PROXY": proxy}, stdout=sys.stderr))
