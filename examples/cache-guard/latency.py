"""Measure the latency of requests for existing and missing rows, with each guard."""

import argparse
import random
import statistics
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from http import HTTPStatus
from http.client import HTTPConnection
from multiprocessing import get_context

from guards import GuardMode, open_guard
from service import run_service
from stack import ROW_COUNT, TIMEOUT_SECONDS, run_stack, wait_until_guard_is_ready

# The modes alternate, so that a change in the machine's speed affects all of them.
ROUND_COUNT = 10
WARM_UP_REQUESTS = 50
# benches/source.py measures a source, whose latency depends on the request rate.
MEASURED_MODES = (GuardMode.NONE, GuardMode.SERVER, GuardMode.MIRROR)
REQUEST_KINDS = {
    "hit": (range(1, ROW_COUNT + 1), HTTPStatus.OK),
    "miss": (range(10**9, 2 * 10**9), HTTPStatus.NOT_FOUND),
}


def measure_requests(port: int, user_ids: list[int], status: HTTPStatus) -> list[float]:
    """Send one request at a time, and return each latency in microseconds."""
    latencies = []
    with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)) as client:
        for user_id in user_ids:
            start_time = time.perf_counter()
            client.request("GET", f"/users/{user_id}")
            response = client.getresponse()
            response.read()
            latencies.append((time.perf_counter() - start_time) * 1e6)
            if response.status != status:
                raise RuntimeError(f"user {user_id} has status {response.status}")
    return latencies[WARM_UP_REQUESTS:]


def measure_modes(request_count: int) -> dict[tuple[GuardMode, str], list[float]]:
    latencies = defaultdict[tuple[GuardMode, str], list[float]](list)
    rng = random.Random(1)
    round_size = WARM_UP_REQUESTS + max(1, request_count // ROUND_COUNT)
    with ExitStack() as cleanup:
        stack = cleanup.enter_context(run_stack(guard_mode=GuardMode.SERVER))
        ports = {}
        for mode in MEASURED_MODES:
            guard = cleanup.enter_context(open_guard(mode, stack.sepal.url))
            if mode != GuardMode.NONE:
                wait_until_guard_is_ready(guard)
            service = run_service(stack.database_url, stack.sepal.url, guard, 0)
            ports[mode] = cleanup.enter_context(service)
        # The client has its own process, so that it does not share the service's GIL.
        client = cleanup.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
        for _ in range(ROUND_COUNT):
            for mode, port in ports.items():
                for kind, (id_range, status) in REQUEST_KINDS.items():
                    user_ids = rng.choices(id_range, k=round_size)
                    future = client.submit(measure_requests, port, user_ids, status)
                    latencies[mode, kind] += future.result()
    return latencies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--requests", type=int, default=20_000, help="the number of requests per row"
    )
    latencies = measure_modes(parser.parse_args().requests)
    print("| Guard | Request | Median, µs | 99th percentile, µs |\n|---|---|--:|--:|")
    for (mode, kind), values in latencies.items():
        percentiles = statistics.quantiles(values, n=100, method="inclusive")
        print(f"| {mode} | {kind} | {percentiles[49]:.0f} | {percentiles[98]:.0f} |")


if __name__ == "__main__":
    main()
