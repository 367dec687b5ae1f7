"""Measure a PostgreSQL source: its first load, its latency and its cost under a flood.

This starts its own PostgreSQL and Sepal. It needs Linux, pgbench, redis-benchmark and
the packages in examples/cache-guard/requirements.txt.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from threading import Event, Thread

import psycopg
from redis import Redis

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples" / "cache-guard"))
from stack import SepalProcess, find_postgresql_program, run_postgresql, wait_until

CONNECTION_COUNT = 50
# Each connection sends this many lookups at once, as a barrier takes longer than a query.
PIPELINE_DEPTH = 16
MISSING_ID = 9 * 10**12
LIGHT_TRAFFIC_INTERVAL_SECONDS = 0.02
WRITE_INTERVAL_SECONDS = 0.002
WARM_UP_SECONDS = 1
WRITE_STATEMENT = "insert into users values (nextval('user_ids'))"


class Database:
    def __init__(self, url: str, connection: psycopg.Connection) -> None:
        self.url = url
        self.connection = connection

    def read_cpu_seconds(self) -> dict[int, float]:
        """Return the CPU time of each of PostgreSQL's processes, except the writer."""
        rows = self.connection.execute(
            "select pid from pg_stat_activity where application_name <> 'writer'"
        )
        cpu_seconds = {}
        for (pid,) in rows.fetchall():
            try:
                statistics_line = Path(f"/proc/{pid}/schedstat").read_text()
            except (FileNotFoundError, ProcessLookupError):
                continue
            cpu_seconds[pid] = int(statistics_line.split()[0]) / 1e9
        return cpu_seconds

    def count_statements(self, role: str) -> int:
        [(statement_count,)] = self.connection.execute(
            "select coalesce(sum(calls), 0) from pg_stat_statements(false)"
            " where userid = %s::regrole",
            [role],
        )
        return int(statement_count)

    def connect_writer(self) -> psycopg.Connection:
        """Asynchronous commits leave the log unflushed, so each barrier must commit."""
        return psycopg.connect(
            self.url,
            autocommit=True,
            application_name="writer",
            options="-c synchronous_commit=off",
        )

    @contextmanager
    def run_writer(self) -> Iterator[None]:
        stop_event = Event()

        def write_rows() -> None:
            with self.connect_writer() as writer:
                while not stop_event.wait(WRITE_INTERVAL_SECONDS):
                    writer.execute(WRITE_STATEMENT)

        thread = Thread(target=write_rows)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()


def create_table(database: Database, row_count: int) -> None:
    database.connection.execute(f"""
        create extension pg_stat_statements;
        create table users as select generate_series(1::bigint, {row_count}) as id;
        alter table users add primary key (id);
        create sequence user_ids start {row_count + 1};
        create role sepal login replication;
        create role application login;
        grant select on users to sepal, application;
        create publication sepal_users for table users""")
    database.connection.execute("vacuum (freeze, analyze) users")
    database.connection.execute("checkpoint")


def measure_flood(
    database: Database,
    command: list[str],
    role: str,
    count_lookups: Callable[[], int],
    seconds: float,
) -> tuple[float, float, float]:
    """Return the lookups and the role's statements per second, and the cores used."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as flood:
        try:
            time.sleep(WARM_UP_SECONDS)
            start_time = time.monotonic()
            old_counts = count_lookups(), database.count_statements(role)
            old_cpu = database.read_cpu_seconds()
            time.sleep(seconds)
            new_cpu = database.read_cpu_seconds()
            new_counts = count_lookups(), database.count_statements(role)
            elapsed = time.monotonic() - start_time
            if flood.poll() is not None:
                raise RuntimeError(f"{command[0]} exited with {flood.returncode}")
        finally:
            flood.terminate()
    cpu_seconds = sum(value - old_cpu.get(pid, 0) for pid, value in new_cpu.items())
    return (
        (new_counts[0] - old_counts[0]) / elapsed,
        (new_counts[1] - old_counts[1]) / elapsed,
        cpu_seconds / elapsed,
    )


def measure_unguarded_flood(
    database: Database, seconds: float
) -> tuple[float, float, float]:
    with NamedTemporaryFile("w") as script:
        script.write(f"\\set id random({MISSING_ID}, {MISSING_ID + 10**9})\n")
        script.write("select id from users where id = :id\n")
        script.flush()
        command = [find_postgresql_program("pgbench"), "-n", "-M", "prepared"]
        command += ["-c", str(CONNECTION_COUNT), "-T", "3600", "-f", script.name]
        command.append(database.url.replace("//postgres@", "//application@"))
        return measure_flood(
            database,
            command,
            "application",
            lambda: database.count_statements("application"),
            seconds,
        )


def measure_guarded_flood(
    database: Database, sepal: SepalProcess, client: Redis, seconds: float
) -> tuple[float, float, float]:
    command = ["redis-benchmark", "-u", sepal.url, "-q", "-n", str(10**9)]
    command += ["-c", str(CONNECTION_COUNT), "-P", str(PIPELINE_DEPTH)]
    command += ["-r", str(10**9), "BF.GUARD", "users", "9__rand_int__"]
    return measure_flood(
        database, command, "sepal", lambda: int(read_stats(client)["lookups"]), seconds
    )


def read_stats(client: Redis) -> dict[str, str]:
    return client.execute_command("BF.STATS", "users")


def measure_latency(client: Redis, prepare: Callable[[], object], count: int) -> str:
    latencies = []
    for index in range(count):
        time.sleep(LIGHT_TRAFFIC_INTERVAL_SECONDS)
        prepare()
        start_time = time.perf_counter()
        if client.execute_command("BF.GUARD", "users", MISSING_ID + index) == [0]:
            latencies.append((time.perf_counter() - start_time) * 1000)
    median = statistics.median(latencies)
    return f"median {median:.2f} ms, and {len(latencies)} of {count} answers were 0"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of the server's binary")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--seconds", type=float, default=10, help="per measurement")
    arguments = parser.parse_args()
    seconds = arguments.seconds
    with ExitStack() as cleanup:
        url = cleanup.enter_context(run_postgresql())
        connection = cleanup.enter_context(psycopg.connect(url, autocommit=True))
        database = Database(url, connection)
        create_table(database, arguments.rows)
        floods = {"No guard": measure_unguarded_flood(database, seconds)}

        directory = cleanup.enter_context(TemporaryDirectory(prefix="sepal-"))
        source_url = url.replace("//postgres@", "//sepal@")
        sepal = SepalProcess(directory, source_url, arguments.program)
        cleanup.callback(sepal.kill)
        start_time = time.monotonic()
        sepal.start()
        client = Redis.from_url(sepal.url, protocol=3, decode_responses=True)
        wait_until("the load", lambda: read_stats(client)["source-state"] == "ready")
        load_seconds = time.monotonic() - start_time
        size = f"{int(read_stats(client)['bytes']) / 1e6:.1f} MB"
        print(f"First load of {arguments.rows:,} rows: {load_seconds:.2f} s, {size}")

        count = int(seconds / LIGHT_TRAFFIC_INTERVAL_SECONDS)
        latency = measure_latency(client, lambda: None, count)
        print(f"A 0 from an idle database: {latency}")
        with database.connect_writer() as writer:
            latency = measure_latency(
                client, lambda: writer.execute(WRITE_STATEMENT), count
            )
        print(f"A 0 after an asynchronous commit: {latency}")

        floods["Source"] = measure_guarded_flood(database, sepal, client, seconds)
        with database.run_writer():
            floods["Source, with a writer and no flood"] = measure_flood(
                database, ["sleep", "3600"], "sepal", lambda: 0, seconds
            )
            floods["Source, with a writer"] = measure_guarded_flood(
                database, sepal, client, seconds
            )
        print(f"Late barriers: {read_stats(client)['late-barriers']}\n")
    print("| Guard | Lookups/s | Statements/s | Database cores | Against no guard |")
    print("|---|--:|--:|--:|--:|")
    for name, (lookup_rate, statement_rate, cores) in floods.items():
        print(
            f"| {name} | {lookup_rate:,.0f} | {statement_rate:,.0f} | {cores:.3f}"
            f" | {cores / floods['No guard'][2]:.1%} |"
        )


if __name__ == "__main__":
    main()
