"""`Filter`, its files, and the types of items."""

import enum
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

from sepal_filter import Filter, FilterError
from support import Server, create_directory, run_program


class Color(enum.IntEnum):
    RED = 1


class Name(enum.StrEnum):
    BOB = "bob"


VALID_ITEMS = [
    *["", "a\0b", "naïve ☃ 😀", "x" * 100_000, Name.BOB],
    *[b"\xff\x00", bytearray(b"array"), memoryview(b"a view")[2:]],
    *[0, -7, 2**63 - 1, -(2**63), 2**63, -(10**30)],
]


class ItemTest(unittest.TestCase):
    def test_items_have_the_bytes_that_redis_py_sends(self):
        server = Server(self)
        path = create_directory(self) / "users.sepal"
        server.call("BF.MADD", "users", *VALID_ITEMS)
        run_program("sepal", "export", "users", path, "--url", server.url)
        users = Filter.read(path)
        self.assertEqual([item for item in VALID_ITEMS if item not in users], [])
        self.assertEqual(
            users.might_contain_many([*VALID_ITEMS, "absent"]),
            [True] * len(VALID_ITEMS) + [False],
        )

    def test_other_types_are_rejected_and_a_batch_then_adds_nothing(self):
        users = Filter(100)
        for item in [True, 1.0, None, Color.RED, ["a"], object()]:
            for operation in [users.add, users.might_contain, users.__contains__]:
                with self.assertRaisesRegex(TypeError, "must be str, bytes or int"):
                    operation(item)
            self.assertRaises(TypeError, users.add_many, ["a", item])
        self.assertRaises(UnicodeEncodeError, users.add, "\ud800")
        self.assertEqual(users.item_count, 0)

    def test_a_batch_is_any_iterable_except_a_single_item(self):
        users = Filter(100, 1e-9)
        self.assertEqual(users.add_many(range(2)), [True, True])
        self.assertEqual(users.add_many(n for n in [1, 2] if n not in users), [True])
        self.assertEqual(users.might_contain_many(("2", b"3")), [True, False])
        self.assertEqual(users.might_contain_many([]), [])
        for items in ["abc", b"abc", bytearray(b"abc"), memoryview(b"abc"), 5]:
            self.assertRaises(TypeError, users.might_contain_many, items)


class FilterTest(unittest.TestCase):
    def setUp(self):
        self.path = create_directory(self) / "filter.sepal"

    def test_every_kind_grows_and_keeps_its_items_in_a_file(self):
        for kind in ["plain", "classic", "counting", "deletable", "window", "cuckoo"]:
            window = 3600 if kind == "window" else None
            original = Filter(100, 1e-6, kind=kind, window=window)
            original.add_many(range(1000))
            original.write(self.path)
            copy = Filter.read(str(self.path))
            self.assertEqual((copy.kind, copy.error_rate), (kind, 1e-6))
            self.assertGreaterEqual(copy.capacity, 1000)
            self.assertGreater(copy.byte_count, 1000)
            self.assertTrue(all(copy.might_contain_many(range(1000))), kind)

    def test_a_file_equals_that_of_sepal_build_with_the_same_seed(self):
        blocked = Filter(100, seed="public")
        self.assertEqual([blocked.add("a"), blocked.add("a")], [True, False])
        blocked.write(self.path)
        built_path = self.path.with_name("built")
        run_program("sepal", "build", "-o", built_path, "--seed", "public", input="a\n")
        self.assertEqual(self.path.read_bytes(), built_path.read_bytes())

    def test_the_default_seed_is_random(self):
        Filter(100).write(self.path)
        first_contents = self.path.read_bytes()
        Filter(100).write(self.path)
        self.assertNotEqual(self.path.read_bytes(), first_contents)

    def test_only_some_kinds_remove_items(self):
        counting = Filter(100, kind="counting")
        counting.add("a")
        self.assertEqual([counting.remove("a"), counting.remove("a")], [True, False])
        self.assertRaises(FilterError, Filter(100).remove, "a")

    def test_a_full_filter_raises_an_error(self):
        with self.assertRaisesRegex(FilterError, "full"):
            Filter(10, expansion=0).add_many(range(1000))

    def test_enable_scaling_lets_a_full_filter_grow(self):
        items = Filter(10, expansion=0)
        self.assertRaises(FilterError, items.add_many, range(1000))
        self.assertRaisesRegex(FilterError, "error rate", items.enable_scaling, 0.001)
        with self.assertRaisesRegex(FilterError, "expansion"):
            items.enable_scaling(0.02, expansion=65538)
        items.enable_scaling(0.02, expansion=4)
        items.add_many(range(5, 1000))
        self.assertTrue(all(items.might_contain_many(range(1000))))
        self.assertEqual(items.error_rate, 0.02)

    def test_free_expired_shrinks_an_idle_window(self):
        window = Filter(100, window=1)
        empty_bytes = window.byte_count
        window.add_many(range(10_000))
        self.assertGreater(window.byte_count, empty_bytes)
        deadline = time.monotonic() + 30
        while window.byte_count > empty_bytes:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)
            window.free_expired()
        self.assertEqual(window.item_count, 0)

    def test_invalid_arguments_are_named(self):
        for arguments, expected_error in [
            ({"capacity": -1}, "capacity"),
            ({"error_rate": float("nan")}, "error rate"),
            ({"expansion": 65538}, "expansion"),
            ({"kind": "bloom"}, "kind must be"),
            ({"kind": "window"}, "window is required"),
            ({"kind": "cuckoo", "window": 5}, "window is required"),
            ({"window": 2**32 + 1}, "window must be"),
            ({"kind": "classic", "seed": "s"}, "takes no seed"),
        ]:
            with self.assertRaisesRegex(ValueError, expected_error):
                Filter(**{"capacity": 100, **arguments})

    def test_file_errors_name_the_path(self):
        with self.assertRaisesRegex(FileNotFoundError, "filter.sepal"):
            Filter.read(self.path)
        self.assertRaises(FileNotFoundError, Filter(100).write, self.path / "child")
        Filter(100).write(self.path)
        self.path.write_bytes(self.path.read_bytes()[:-1])
        with self.assertRaisesRegex(FilterError, "filter.sepal: it is cut short"):
            Filter.read(self.path)

    def test_threads_can_add_while_another_writes_the_file(self):
        shared = Filter(1_000_000)
        with ThreadPoolExecutor(3) as pool:
            writes = [pool.submit(shared.write, self.path) for _ in range(10)]
            item_count = 0
            while not all(write.done() for write in writes):
                shared.add(item_count)
                item_count += 1
        self.assertEqual([write.result() for write in writes], [None] * 10)
        self.assertTrue(all(shared.might_contain_many(range(item_count))))
        self.assertEqual(Filter.read(self.path).kind, "plain")
