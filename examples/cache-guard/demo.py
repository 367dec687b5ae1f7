"""Run the example until SIGINT or SIGTERM."""

import argparse
import shlex
import shutil
import signal
from contextlib import suppress
from pathlib import Path

from guards import GuardMode
from stack import ROW_COUNT, Stack, run_stack


def list_recipe_commands(stack: Stack, guard_mode: GuardMode) -> list[str]:
    if guard_mode == GuardMode.SOURCE:
        insert = "insert into users values (987654321, 'bob')"
        return [
            f'  psql {stack.database_url} -c "{insert}"',
            f"  redis-cli -u {stack.sepal.url} BF.STATS users",
        ]
    bin_directory = shlex.quote(str(Path(shutil.which("sepal") or "").parent))
    return [
        f"  redis-cli -u {stack.sepal.url} DEL users",
        f"  PATH={bin_directory}:$PATH {shlex.join(stack.rebuild_command)}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("--port", type=int, default=8000, help="the HTTP port")
    parser.set_defaults(guard_mode=GuardMode.SOURCE)
    for flag, mode, description in [
        ("--add-in-transaction", GuardMode.SERVER, "add ids instead of using a source"),
        ("--mirror", GuardMode.MIRROR, "add ids, and use a mirror instead of BF.GUARD"),
    ]:
        parser.add_argument(
            flag, dest="guard_mode", action="store_const", const=mode, help=description
        )
    arguments = parser.parse_args()
    guard_mode = arguments.guard_mode
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), run_stack(arguments.port, guard_mode) as stack:
        users_url = f"http://127.0.0.1:{stack.port}/users"
        print(
            f"\nServing {ROW_COUNT:,} users. Stop with Ctrl-C. Example commands:\n",
            f"  curl {users_url}/42",
            f"  curl {users_url}/987654321",
            f"  curl {users_url} -d alice",
            *list_recipe_commands(stack, guard_mode),
            f"  kill -9 {stack.sepal.pid}  # Sepal",
            sep="\n",
            flush=True,
        )
        signal.pause()


if __name__ == "__main__":
    main()
