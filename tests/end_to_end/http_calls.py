"""HTTP as a client library sends it, and as bytes for what no library would send."""

import http.client
import json
import socket
from dataclasses import dataclass

from serving import PATIENCE


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


def connect(server) -> socket.socket:
    host, port = server.http_address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), PATIENCE)


def as_bytes(path: str, body=None, headers=None, method=None) -> bytes:
    """A body that is not bytes goes as JSON."""
    sent = b"" if body is None else body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = [f"{method or ('GET' if body is None else 'POST')} {path} HTTP/1.1", "Host: test"]
    lines += [f"{k}: {v}" for k, v in {"Content-Length": len(sent), **(headers or {})}.items()]
    return "\r\n".join([*lines, "", ""]).encode() + sent


def read_reply(connection: socket.socket, method=None) -> Reply:
    response = http.client.HTTPResponse(connection, method=method)
    response.begin()
    return Reply(response.status, response.headers, response.read())


def exchange(server, message: bytes) -> Reply:
    with connect(server) as connection:
        connection.sendall(message)
        return read_reply(connection)


def call(server, path: str, body=None, headers=None, method=None) -> Reply:
    return exchange(server, as_bytes(path, body, headers, method))


def answer(server, path: str, body=None):
    reply = call(server, path, body)
    assert reply.status == 200, reply.body
    return reply.json()
