"""The HTTP API: GET /users/ID, and POST /users with a user name as the body."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socket import socket
from socketserver import BaseServer
from threading import Thread

from psycopg_pool import ConnectionPool
from redis import RedisError
from users import Guard, UserRepository, connect_to_sepal

MAX_NAME_BYTES = 200


class UsersHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(
        self,
        users: UserRepository,
        request: socket,
        client_address: object,
        server: BaseServer,
    ) -> None:
        self.users = users
        super().__init__(request, client_address, server)

    def do_GET(self) -> None:
        match = re.fullmatch(r"/users/([0-9]{1,18})", self.path)
        if match is None:
            self.send_error(HTTPStatus.BAD_REQUEST, "Expected /users/ID")
            return
        lookup = self.users.find_user(int(match[1]))
        status = HTTPStatus.NOT_FOUND if lookup.name is None else HTTPStatus.OK
        self.send_json(status, asdict(lookup))

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        name = ""
        if length.isdecimal() and int(length) <= MAX_NAME_BYTES:
            name = self.rfile.read(int(length)).decode(errors="replace")
        if self.path != "/users" or not name or not name.isprintable():
            self.send_error(
                HTTPStatus.BAD_REQUEST,
                f"Expected /users and a printable name of 1 to {MAX_NAME_BYTES} bytes",
            )
            return
        try:
            self.send_json(HTTPStatus.CREATED, {"id": self.users.create_user(name)})
        except RedisError as error:
            self.send_json(HTTPStatus.SERVICE_UNAVAILABLE, {"error": str(error)})

    def send_json(self, status: HTTPStatus, content: object) -> None:
        body = (json.dumps(content) + "\n").encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Disable the access log, which would print one line per lookup."""


@contextmanager
def run_service(
    database_url: str, sepal_url: str | None, guard: Guard, port: int
) -> Iterator[int]:
    """Serve on loopback in a background thread, and yield the bound port.

    The service adds each new id to the server at `sepal_url`, unless that is None.
    """
    with (
        ConnectionPool(database_url, kwargs={"autocommit": True}) as database,
        connect_to_sepal(sepal_url) if sepal_url else nullcontext() as sepal,
        ThreadingHTTPServer(
            ("127.0.0.1", port),
            partial(UsersHandler, UserRepository(database, sepal, guard)),
        ) as server,
    ):
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
