"""Test a server with redis-cli's batch and terminal modes. The argument is its port."""

import os
import pty
import re
import select
import subprocess
import sys
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager

CLI_COMMAND = ["redis-cli", "-h", "127.0.0.1", "-p", sys.argv[1]]
KEYS = [f"key:{index}" for index in range(500)]
TIMEOUT_SECONDS = 20


def run_cli(*flags: str, stdin: str = "") -> str:
    return subprocess.check_output(
        [*CLI_COMMAND, *flags], input=stdin, text=True, timeout=TIMEOUT_SECONDS
    )


@contextmanager
def run_cli_in_terminal(*flags: str) -> Iterator[int]:
    """Run redis-cli in a pseudo-terminal, and yield the master file descriptor."""
    master_fd, slave_fd = pty.openpty()
    termios.tcsetwinsize(slave_fd, (24, 200))
    env = os.environ | {"TERM": "xterm", "REDISCLI_HISTFILE": os.devnull}
    with subprocess.Popen(
        [*CLI_COMMAND, *flags], stdin=slave_fd, stdout=slave_fd, env=env
    ) as process:
        try:
            yield master_fd
        finally:
            process.kill()
            os.close(master_fd)
            os.close(slave_fd)


def wait_for_output(terminal_fd: int, pattern: str) -> None:
    output = ""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not re.search(pattern, output):
        remaining_seconds = max(deadline - time.monotonic(), 0)
        readable, _, _ = select.select([terminal_fd], [], [], remaining_seconds)
        assert readable, f"timed out waiting for {pattern!r} in {output!r}"
        output += os.read(terminal_fd, 4096).decode(errors="replace")


def main() -> None:
    add_commands = "".join(f"BF.ADD {key} item\n" for key in KEYS)
    assert f"errors: 0, replies: {len(KEYS)}" in run_cli("--pipe", stdin=add_commands)
    assert sorted(run_cli("--scan").split()) == sorted(KEYS)

    run_cli("BF.RESERVE", "largest", "0.01", "100000")
    assert re.search(r"Biggest.* found .*largest", run_cli("--memkeys"))

    with run_cli_in_terminal("--stat") as terminal_fd:
        wait_for_output(terminal_fd, rf"\n{len(KEYS) + 1} +\d")
    with run_cli_in_terminal("MONITOR") as terminal_fd:
        wait_for_output(terminal_fd, "OK")
        run_cli("BF.EXISTS", "largest", "a b")
        wait_for_output(
            terminal_fd, r'\d\.\d{6} \[0 127.0.0.1:\d+\] "BF.EXISTS" "largest" "a b"'
        )
    # redis-cli has no built-in help for CLASSIC, so this hint comes from COMMAND DOCS.
    with run_cli_in_terminal() as terminal_fd:
        wait_for_output(terminal_fd, "> ")
        os.write(terminal_fd, b"BF.RESERVE ")
        wait_for_output(terminal_fd, r"key error_rate capacity .*CLASSIC")


if __name__ == "__main__":
    main()
