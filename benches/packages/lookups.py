"""The Python half of `run`. Times include the loop, and each round has new items."""

import platform
import random
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import redis
from redis.utils import HIREDIS_AVAILABLE
from sepal_filter import Filter, Mirror

ROUND_COUNT = 7
BATCH_SIZE = 1000
# The items per round. A local round touches far more cache lines than a CPU retains.
REMOTE_SINGLE_ITEMS = 3000
REMOTE_BATCH_ITEMS = 50_000
LOCAL_ITEMS = 500_000
# Ten times the filter's error rate.
MAX_FALSE_POSITIVE_RATE = 0.01

# A name, a function that takes an item or a batch, and the items per round.
Case = tuple[str, Callable[[Any], Any], int]


def measure_round(case: Case, items: list[str], is_batch: bool, is_hit: bool) -> float:
    """Return the nanoseconds per item. Fail if an answer is wrong or unknown."""
    name, look_up, _ = case
    batches = [items[i : i + BATCH_SIZE] for i in range(0, len(items), BATCH_SIZE)]
    arguments = batches if is_batch else items
    start_time = time.perf_counter_ns()
    replies = [look_up(argument) for argument in arguments]
    elapsed = time.perf_counter_ns() - start_time
    if isinstance(replies[0], list):
        replies = [answer for reply in replies for answer in reply]
    error_limit = 0 if is_hit else MAX_FALSE_POSITIVE_RATE * len(items)
    if -1 in replies or len(items) - replies.count(int(is_hit)) > error_limit:
        raise SystemExit(f"{name} returned wrong or unknown answers")
    return elapsed / len(items)


def print_comparison(cases: list[Case], is_batch: bool, item_count: int) -> None:
    """Alternate between `cases`, and compare each median with that of the first."""
    rng = random.Random(1)
    timings = defaultdict(list)
    for _ in range(ROUND_COUNT):
        for case in cases:
            for is_hit in (True, False):
                first_id = 0 if is_hit else item_count
                ids = rng.choices(range(first_id, first_id + item_count), k=case[2])
                items = [f"user:{user_id}" for user_id in ids]
                timing = measure_round(case, items, is_batch, is_hit)
                timings[case[0], is_hit].append(timing)
    for name, _, _ in cases:
        cells = [name]
        for is_hit in (True, False):
            median = statistics.median(timings[name, is_hit])
            baseline = statistics.median(timings[cases[0][0], is_hit])
            cells += [f"{median:,.0f}", f"{baseline / median:.1f}x"]
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    sepal_url, peer_url, key, filter_path, item_count = sys.argv[1:]
    sepal: Any = redis.Redis.from_url(sepal_url)
    peer: Any = redis.Redis.from_url(peer_url).bf()
    guard = partial(sepal.execute_command, "BF.GUARD", key)
    local = Filter.read(filter_path)
    parser = "with" if HIREDIS_AVAILABLE else "without"
    print(
        f"\nPython {platform.python_version()}, redis-py {redis.__version__} {parser}"
        f" hiredis, {int(item_count):,} items, batches of {BATCH_SIZE}\n\n"
        "| Call | Hit, ns/item | Speed-up | Miss, ns/item | Speed-up |\n"
        "|---|--:|--:|--:|--:|"
    )
    with Mirror(sepal_url, key) as mirror:
        mirror.wait_until_ready(60)
        single_cases: list[Case] = [
            ("BF.EXISTS on the peer", partial(peer.exists, key), REMOTE_SINGLE_ITEMS),
            ("BF.GUARD on Sepal", guard, REMOTE_SINGLE_ITEMS),
            ("Mirror.guard", mirror.guard, LOCAL_ITEMS),
            ("Filter.might_contain", local.might_contain, LOCAL_ITEMS),
        ]
        print_comparison(single_cases, False, int(item_count))
        batch_cases: list[Case] = [
            (
                "BF.MEXISTS on the peer",
                lambda items: peer.mexists(key, *items),
                REMOTE_BATCH_ITEMS,
            ),
            (
                "BF.GUARD on Sepal, batch",
                lambda items: guard(*items),
                REMOTE_BATCH_ITEMS,
            ),
            ("Mirror.guard_many", mirror.guard_many, LOCAL_ITEMS),
            ("Filter.might_contain_many", local.might_contain_many, LOCAL_ITEMS),
        ]
        print_comparison(batch_cases, True, int(item_count))


if __name__ == "__main__":
    main()
