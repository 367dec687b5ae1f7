"""Helpers that the tests share. `sepal` must be on the PATH."""

import socket
import subprocess
import sys
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

TIMEOUT_SECONDS = 30


def wait_until(description: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting for {description}")
        time.sleep(0.01)


def create_directory(test: unittest.TestCase) -> Path:
    return Path(test.enterContext(TemporaryDirectory()))


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def run_program(*arguments: object, input: str = "") -> str:
    """Return the standard output. Fail unless the program exits with status 0."""
    result = subprocess.run(
        list(map(str, arguments)),
        input=input,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
    )
    assert result.returncode == 0, result
    return result.stdout


def run_python(source: str, *arguments: object) -> str:
    return run_program(sys.executable, "-c", source, *arguments)


class Server:
    """A server with the sealed filter `users`, which contains `alice`."""

    def __init__(
        self, test: unittest.TestCase, *flags: object, password: str = ""
    ) -> None:
        self.port = find_free_port()
        self.url = f"redis://{password and f':{password}@'}127.0.0.1:{self.port}"
        settings = [
            "--port",
            self.port,
            "--dir",
            create_directory(test),
            "--requirepass",
            password,
        ]
        self._command = ["sepal", *map(str, [*settings, *flags])]
        self.client = test.enterContext(
            Redis.from_url(
                self.url, socket_timeout=TIMEOUT_SECONDS, retry=Retry(NoBackoff(), 0)
            )
        )
        self.call = self.client.execute_command
        test.addCleanup(self.kill)
        self.start()
        self.call("BF.RESERVE", "users", 1e-9, 1000)
        self.call("BF.ADD", "users", "alice")
        self.call("BF.SEAL", "users")

    def start(self) -> None:
        self._process = subprocess.Popen(
            self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        wait_until("the server", self._is_ready)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def _is_ready(self) -> bool:
        assert self._process.poll() is None, f"{self._command} exited"
        try:
            self.client.dbsize()
        except RedisError:
            return False
        return True
