"""A mirror's effect on its process: the GIL, signals, exit and fork."""

import json
import os
import signal
import socket
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from sepal_filter import Mirror
from support import TIMEOUT_SECONDS, Server, run_python, wait_until

WORKER_COUNT = 3

EXITING_SCRIPT = """
import sys, threading
from sepal_filter import Mirror

users = Mirror(sys.argv[1], "users")
users.wait_until_ready(30)
# The frame of this thread keeps the mirror from being deallocated at exit.
threading.Thread(target=lambda users=users: threading.Event().wait(), daemon=True).start()
"""

INTERRUPTED_SCRIPT = """
import signal, sys
from sepal_filter import Mirror

signal.signal(signal.SIGALRM, signal.default_int_handler)
missing = Mirror(sys.argv[1], "missing")
try:
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    missing.wait_until_ready(3600)
except KeyboardInterrupt:
    print("interrupted")
"""


class ProcessTest(unittest.TestCase):
    def test_other_threads_run_during_wait_until_ready(self):
        server = Server(self)
        with Mirror(server.url, "later") as later, ThreadPoolExecutor(1) as pool:
            waiter = pool.submit(later.wait_until_ready, TIMEOUT_SECONDS)
            server.call("BF.ADD", "later", "a")
            server.call("BF.SEAL", "later")
            self.assertIsNone(waiter.result())

    def test_a_signal_interrupts_wait_until_ready(self):
        self.assertEqual(
            run_python(INTERRUPTED_SCRIPT, Server(self).url), "interrupted\n"
        )

    def test_a_process_exits_with_an_open_mirror_and_releases_its_lease(self):
        server = Server(self, "--mirror-lease-ms", 5000)
        run_python(EXITING_SCRIPT, server.url)
        # This write would wait for the expiry of a lease that was not released.
        server.call("BF.ADD", "users", "bob")
        self.assertEqual(server.client.info("everything")["mirror_missed_leases"], 0)

    def test_gunicorn_workers_keep_a_preloaded_mirror_current(self):
        server = Server(self)
        listener = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        gunicorn = subprocess.Popen(
            [
                *[sys.executable, "-m", "gunicorn", "gunicorn_app", "--preload"],
                *[
                    "--workers",
                    str(WORKER_COUNT),
                    "--bind",
                    f"fd://{listener.fileno()}",
                ],
                *["--log-level", "warning", "--no-control-socket"],
            ],
            cwd=Path(__file__).parent,
            env={**os.environ, "SEPAL_TEST_URL": server.url},
            pass_fds=[listener.fileno()],
        )
        self.addCleanup(gunicorn.wait)
        self.addCleanup(gunicorn.terminate)
        ready_pids = set()
        added_items = []

        def request_guard(item):
            with closing(
                HTTPConnection(*listener.getsockname(), TIMEOUT_SECONDS)
            ) as client:
                client.request("GET", f"/?{item}")
                return json.load(client.getresponse())

        def count_ready_workers():
            added_items.append(f"item{len(added_items)}")
            server.call("BF.ADD", "users", added_items[-1])
            # Concurrent requests reach more than one worker.
            items = [added_items[-1], "absent"] * WORKER_COUNT
            for item, (pid, answer) in zip(items, pool.map(request_guard, items)):
                self.assertIn(answer, [-1, int(item != "absent")], item)
                if answer != -1:
                    ready_pids.add(pid)
            return len(ready_pids)

        with ThreadPoolExecutor(2 * WORKER_COUNT) as pool:
            wait_until("every worker", lambda: count_ready_workers() >= WORKER_COUNT)
            # SIGHUP forks new workers from a mirror that has since received changes.
            gunicorn.send_signal(signal.SIGHUP)
            wait_until("new workers", lambda: count_ready_workers() >= 2 * WORKER_COUNT)
        gunicorn.terminate()
        self.assertEqual(gunicorn.wait(TIMEOUT_SECONDS), 0)
