"""Test that the guard blocks lookups of missing ids and never hides an existing row.

The tests start a real PostgreSQL server. `sepal` must be on the PATH, and the package
sepal-filter must be installed.
"""

import json
import os
import random
import subprocess
import unittest
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection
from threading import Event
from typing import Any, LiteralString

import psycopg
from guards import GuardMode
from latency import measure_modes
from redis import Redis
from stack import (
    REBUILD_SCRIPT,
    ROW_COUNT,
    TIMEOUT_SECONDS,
    Stack,
    run_stack,
    wait_until,
)
from users import FILTER_KEY

SEED = int(os.environ.get("TEST_SEED", "1"))


class ApiClient(HTTPConnection):
    def __init__(self, stack: Stack) -> None:
        super().__init__("127.0.0.1", stack.port, timeout=TIMEOUT_SECONDS)

    def request_json(
        self, path: str, body: str | None = None
    ) -> tuple[int, dict[str, Any]]:
        self.request("GET" if body is None else "POST", path, body)
        response = self.getresponse()
        return response.status, json.load(response)


class LoadGenerator:
    """Clients that create and look up users, and fail if an existing user is not found."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.created_ids: list[int] = []
        self.rejected_inserts: list[int] = []
        self.found_ids: list[int] = []
        self.stop_event = Event()
        self.futures: list[Future[None]] = []

    @contextmanager
    def run_clients(self) -> Iterator[None]:
        with ThreadPoolExecutor(4) as pool:
            operations = [self.create_user] * 2 + [self.look_up_users] * 2
            self.futures = [
                pool.submit(self.run_client, index, operation)
                for index, operation in enumerate(operations)
            ]
            try:
                yield
            finally:
                self.stop_event.set()
        for future in self.futures:
            future.result()

    def wait_for_events(self, description: str, events: list[int]) -> None:
        """Wait until `events` has 100 more entries. Re-raise any client's exception."""
        expected_count = len(events) + 100

        def has_expected_count() -> bool:
            for future in filter(Future.done, self.futures):
                future.result()
            return len(events) >= expected_count

        wait_until(description, has_expected_count)

    def run_client(
        self, index: int, operation: Callable[[ApiClient, random.Random], None]
    ) -> None:
        rng = random.Random(SEED + index)
        with closing(ApiClient(self.stack)) as client:
            while not self.stop_event.is_set():
                operation(client, rng)

    def create_user(self, client: ApiClient, _: random.Random) -> None:
        status, reply = client.request_json("/users", "new user")
        if status == HTTPStatus.CREATED:
            self.created_ids.append(reply["id"])
            self.assert_user_found(client, reply["id"])
        else:
            assert status == HTTPStatus.SERVICE_UNAVAILABLE, reply
            self.rejected_inserts.append(status)

    def look_up_users(self, client: ApiClient, rng: random.Random) -> None:
        self.assert_user_found(client, rng.randint(1, ROW_COUNT))
        if self.created_ids:
            self.assert_user_found(client, rng.choice(self.created_ids))

    def assert_user_found(self, client: ApiClient, user_id: int) -> None:
        status, reply = client.request_json(f"/users/{user_id}")
        assert status == HTTPStatus.OK, f"existing row {user_id} was not found: {reply}"
        self.found_ids.append(user_id)


class SourceTest(unittest.TestCase):
    def setUp(self) -> None:
        self.stack = self.enterContext(run_stack())
        self.database = self.enterContext(
            psycopg.connect(self.stack.database_url, autocommit=True)
        )

    def count_queries_for_missing_ids(self, missing_ids: range) -> int:
        def look_up_users(user_ids: range) -> None:
            with closing(ApiClient(self.stack)) as client:
                for user_id in user_ids:
                    status, _ = client.request_json(f"/users/{user_id}")
                    self.assertEqual(status, HTTPStatus.NOT_FOUND)

        self.database.execute("select pg_stat_statements_reset()")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(look_up_users, [missing_ids[start::4] for start in range(4)]))
        # A lookup of an existing row verifies that pg_stat_statements counts lookups.
        with closing(ApiClient(self.stack)) as client:
            client.request_json("/users/7")
        [(query_count,)] = self.database.execute(
            "select sum(calls) from pg_stat_statements where query like 'select name %'"
        )
        return int(query_count) - 1

    def test_rows_of_any_writer_are_found_and_missing_ids_are_blocked(self) -> None:
        load = LoadGenerator(self.stack)
        client = self.enterContext(closing(ApiClient(self.stack)))
        with load.run_clients():
            for user_id in range(10**8, 10**8 + 20):
                self.database.execute("insert into users values (%s, 'sql')", [user_id])
                load.assert_user_found(client, user_id)
            self.stack.sepal.kill()
            load.wait_for_events("inserts without Sepal", load.created_ids)
            self.stack.sepal.start()
            load.wait_for_events("inserts", load.created_ids)
        self.assertEqual(load.rejected_inserts, [])

        # Lookups reach the database until the table is loaded, and after a late barrier.
        self.database.execute("create extension pg_stat_statements")
        missing_ids = range(10**9, 10**9 + 500)
        wait_until(
            "99% of the missing ids to be blocked",
            lambda: (
                self.count_queries_for_missing_ids(missing_ids)
                <= len(missing_ids) // 100
            ),
        )


class GuardTest(unittest.TestCase):
    """Tests the recipe in which the service adds each id inside its transaction."""

    guard_mode = GuardMode.SERVER
    missing_ids = range(10**9, 10**9 + 20_000)
    expected_guard_commands = len(missing_ids)

    def setUp(self) -> None:
        self.stack = self.enterContext(run_stack(guard_mode=self.guard_mode))
        self.sepal = self.enterContext(Redis.from_url(self.stack.sepal.url))
        self.database = self.enterContext(
            psycopg.connect(self.stack.database_url, autocommit=True)
        )

    def query_integers(self, query: LiteralString) -> list[int]:
        return [int(value) for (value,) in self.database.execute(query)]

    def execute_command(self, *arguments: object) -> Any:
        return self.sepal.execute_command(*arguments)

    def assert_guard_reply_for_all_rows(self, expected_reply: int) -> None:
        ids = self.query_integers("select id from users")
        reply_counts = Counter[int]()
        for start in range(0, len(ids), 10_000):
            reply_counts.update(
                self.execute_command("BF.GUARD", FILTER_KEY, *ids[start:][:10_000])
            )
        self.assertEqual(reply_counts, {expected_reply: len(ids)})

    def run_rebuild(self) -> None:
        subprocess.run(self.stack.rebuild_command, check=True)

    @contextmanager
    def rebuild_during_open_insert(self) -> Iterator[subprocess.Popen[bytes]]:
        """Add a row's id, start a rebuild, and commit the row when the block exits."""
        blocked_pids_query = (
            "select pid from pg_locks where mode = 'ShareLock' and not granted"
        )
        with psycopg.connect(self.stack.database_url) as connection:
            [(user_id,)] = connection.execute(
                "insert into users (name) values ('slow') returning id"
            )
            self.execute_command("BF.ADD", FILTER_KEY, user_id)
            rebuild = subprocess.Popen(self.stack.rebuild_command)
            self.addCleanup(rebuild.wait)
            self.addCleanup(rebuild.terminate)
            wait_until(
                "the rebuild to request its table lock",
                lambda: (
                    rebuild.poll() is not None
                    or self.query_integers(blocked_pids_query)
                ),
            )
            yield rebuild
        rebuild.wait(TIMEOUT_SECONDS)

    def test_at_most_1_percent_of_missing_ids_reach_the_database(self) -> None:
        self.database.execute("create extension pg_stat_statements")
        client = self.enterContext(closing(ApiClient(self.stack)))
        self.sepal.config_resetstat()
        for user_id in self.missing_ids:
            self.assertEqual(
                client.request_json(f"/users/{user_id}")[0], HTTPStatus.NOT_FOUND
            )
        guard_stats = self.sepal.info("commandstats").get("cmdstat_bf.guard", {})
        self.assertEqual(guard_stats.get("calls", 0), self.expected_guard_commands)
        # A lookup of an existing row verifies that pg_stat_statements counts lookups.
        self.assertEqual(client.request_json("/users/7")[1]["name"], "user 7")
        [query_count] = self.query_integers(
            "select sum(calls) from pg_stat_statements where query like 'select name %'"
        )
        print(
            f"{query_count - 1} of {len(self.missing_ids)} missing ids reached PostgreSQL"
        )
        self.assertLessEqual(query_count - 1, len(self.missing_ids) // 100)

    def test_rebuild_waits_for_an_uncommitted_insert(self) -> None:
        with self.rebuild_during_open_insert() as rebuild:
            pass
        self.assertEqual(rebuild.returncode, 0)
        self.assert_guard_reply_for_all_rows(1)

    def test_existing_rows_are_found_during_rebuilds_and_crashes(self) -> None:
        print(f"TEST_SEED={SEED}")
        load = LoadGenerator(self.stack)

        def check_after_inserts(expected_reply: int) -> None:
            load.wait_for_events("inserts", load.created_ids)
            self.assert_guard_reply_for_all_rows(expected_reply)

        with load.run_clients():
            check_after_inserts(1)
            for _ in range(3):
                self.run_rebuild()
                check_after_inserts(1)

            # The next insert creates an unsealed filter, for which BF.GUARD returns -1.
            self.sepal.delete(FILTER_KEY)
            check_after_inserts(-1)
            self.run_rebuild()
            check_after_inserts(1)

            with self.rebuild_during_open_insert() as rebuild:
                self.sepal.delete(FILTER_KEY)
            self.assertEqual(rebuild.returncode, 1)
            check_after_inserts(-1)
            self.run_rebuild()

            self.stack.sepal.kill()
            load.wait_for_events("inserts to fail", load.rejected_inserts)
            load.wait_for_events("lookups without Sepal", load.found_ids)
            self.stack.sepal.start()
            check_after_inserts(1)

            with self.rebuild_during_open_insert() as rebuild:
                self.stack.sepal.kill()
            self.assertEqual(rebuild.returncode, 1)
            self.stack.sepal.start()
            check_after_inserts(1)
            self.run_rebuild()
            check_after_inserts(1)

        inserted_ids = self.query_integers(
            "select id from users where name = 'new user'"
        )
        self.assertEqual(sorted(inserted_ids), sorted(load.created_ids))
        print(
            f"{len(load.found_ids)} lookups of existing rows, {len(load.created_ids)} inserts,"
            f" {len(load.rejected_inserts)} inserts rolled back"
        )


class MirrorGuardTest(GuardTest):
    """Repeats the tests with a mirror in place of BF.GUARD."""

    guard_mode = GuardMode.MIRROR
    missing_ids = GuardTest.missing_ids[:2000]
    expected_guard_commands = 0


class LatencyScriptTest(unittest.TestCase):
    def test_hits_and_misses_are_measured_in_every_mode(self) -> None:
        latencies = measure_modes(request_count=20)
        self.assertEqual([len(values) for values in latencies.values()], [20] * 6)


class DocumentationTest(unittest.TestCase):
    def test_documented_rebuild_command_matches_the_script(self) -> None:
        command = REBUILD_SCRIPT.read_text().partition("exec ")[2]
        page = REBUILD_SCRIPT.parents[2] / "docs" / "cache-guard.md"
        self.assertIn(f"```sh\n{command}```", page.read_text())


if __name__ == "__main__":
    unittest.main()
