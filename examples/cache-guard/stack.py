"""Start PostgreSQL, Sepal and the HTTP service with temporary data directories."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import psycopg
from guards import GuardMode, open_guard
from redis import RedisError
from service import run_service
from users import Guard, connect_to_sepal

ROW_COUNT = 100_000
TIMEOUT_SECONDS = 60
REBUILD_SCRIPT = Path(__file__).resolve().with_name("rebuild")
SOURCE_SETTINGS = """
[sources.users]
url = "{url}"
table = "users"
column = "id"
"""


def wait_until(description: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(
                f"timed out after {TIMEOUT_SECONDS} s waiting for {description}"
            )
        time.sleep(0.02)


def wait_until_guard_is_ready(guard: Guard) -> None:
    wait_until("the guard", lambda: guard(1) == 1)


def find_postgresql_program(name: str) -> str:
    """Search the PATH and then /usr/lib/postgresql, which Debian uses."""
    path = shutil.which(name) or max(
        map(str, Path("/usr/lib/postgresql").glob(f"*/bin/{name}")), default=None
    )
    if path is None:
        raise SystemExit(f"cannot find {name}: install the PostgreSQL server")
    return path


@contextmanager
def run_postgresql() -> Iterator[str]:
    """Yield the URL of a new server, which listens only on a private Unix socket."""
    # PostgreSQL exits if it is started as root.
    user = "nobody" if os.geteuid() == 0 else None
    with TemporaryDirectory(prefix="postgresql-") as directory:
        if user:
            shutil.chown(directory, user)
        subprocess.run(
            [
                find_postgresql_program("initdb"),
                "-NA",
                "trust",
                "-U",
                "postgres",
                "data",
            ],
            cwd=directory,
            user=user,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        settings = [
            "--listen_addresses=",
            f"--unix_socket_directories={directory}",
            "--port=5432",
            "--wal_level=logical",
            "--shared_preload_libraries=pg_stat_statements",
            "--log_min_messages=panic",
        ]
        url = f"postgresql://postgres@{quote(directory, safe='')}:5432/postgres"
        ready_command = [find_postgresql_program("pg_isready"), "-qd", url]
        command = [find_postgresql_program("postgres"), "-D", "data", *settings]
        with subprocess.Popen(command, cwd=directory, user=user) as server:
            try:
                wait_until("PostgreSQL", lambda: subprocess.call(ready_command) == 0)
                yield url
            finally:
                server.send_signal(signal.SIGINT)


class SepalProcess:
    """A server process that can be killed and restarted with the same port and data."""

    def __init__(
        self, directory: str, source_url: str | None = None, program: str = "sepal"
    ) -> None:
        """With `source_url`, the server follows the table users in that database."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{port}"
        self._command = [program, "--port", str(port), "--dir", f"{directory}/data"]
        if source_url:
            settings_path = Path(directory, "sepal.toml")
            settings_path.write_text(SOURCE_SETTINGS.format(url=source_url))
            self._command += ["--config", str(settings_path)]
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self) -> None:
        self._process = subprocess.Popen(self._command)
        wait_until("Sepal", self._is_ready)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def _is_ready(self) -> bool:
        try:
            with connect_to_sepal(self.url) as client:
                client.dbsize()
        except RedisError:
            return False
        return True


@dataclass(frozen=True)
class Stack:
    database_url: str
    sepal: SepalProcess
    port: int

    @property
    def rebuild_command(self) -> list[str]:
        return [str(REBUILD_SCRIPT), self.sepal.url, self.database_url]


@contextmanager
def run_stack(
    port: int = 0, guard_mode: GuardMode = GuardMode.SOURCE
) -> Iterator[Stack]:
    """Start all servers, with ids 1 to ROW_COUNT in the table and in the filter."""
    with ExitStack() as cleanup:
        database_url = cleanup.enter_context(run_postgresql())
        with psycopg.connect(database_url) as connection:
            connection.execute(
                "create table users (id bigserial primary key, name text not null)"
            )
            connection.execute(
                "insert into users (name)"
                " select 'user ' || n from generate_series(1, %s) n",
                [ROW_COUNT],
            )
        is_source = guard_mode == GuardMode.SOURCE
        directory = cleanup.enter_context(TemporaryDirectory(prefix="sepal-"))
        sepal = SepalProcess(directory, database_url if is_source else None)
        cleanup.callback(sepal.kill)
        sepal.start()
        guard = cleanup.enter_context(open_guard(guard_mode, sepal.url))
        service = run_service(
            database_url, None if is_source else sepal.url, guard, port
        )
        stack = Stack(database_url, sepal, cleanup.enter_context(service))
        if not is_source:
            subprocess.run(stack.rebuild_command, check=True)
        wait_until_guard_is_ready(guard)
        yield stack
