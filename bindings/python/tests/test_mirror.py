"""`Mirror` against a real server."""

import unittest

from sepal_filter import Mirror, MirrorError
from support import (
    TIMEOUT_SECONDS,
    Server,
    create_directory,
    find_free_port,
    run_program,
    wait_until,
)


class MirrorTest(unittest.TestCase):
    def open_mirror(self, url, key="users", **options):
        return self.enterContext(Mirror(url, key, **options))

    def wait_for_error(self, mirror, expected_error):
        wait_until(
            expected_error, lambda: expected_error in (mirror.status.last_error or "")
        )
        with self.assertRaisesRegex(MirrorError, expected_error):
            mirror.wait_until_ready(0)
        self.assertEqual((mirror.guard("bob"), mirror.might_contain("bob")), (-1, True))

    def test_answers_match_bf_guard_and_include_every_acknowledged_add(self):
        server = Server(self, "--mirror-lease-ms", 5000)
        users = self.open_mirror(server.url, b"users")
        users.wait_until_ready(TIMEOUT_SECONDS)
        self.assertEqual([users.guard("alice"), users.guard("bob")], [1, 0])
        self.assertEqual(
            list(map(users.might_contain, ["alice", "bob"])), [True, False]
        )
        for user_id in range(100):
            server.call("BF.ADD", "users", user_id)
            self.assertEqual(users.guard(user_id), 1)
        items = [*range(200), "alice", b"bob"]
        self.assertEqual(
            users.guard_many(items), server.call("BF.GUARD", "users", *items)
        )
        self.assertEqual((users.status.state, users.status.sync_count), ("ready", 1))
        self.assertGreater(users.status.byte_count, 1000)
        self.assertRaises(TypeError, users.guard, 1.5)
        self.assertRaises(TypeError, users.guard_many, "alice")

        server.call("BF.UNSEAL", "users")
        self.assertEqual(users.guard_many(["alice", "bob"]), [-1, -1])

    def test_only_a_mirror_with_max_staleness_answers_while_the_server_is_down(self):
        server = Server(self)
        leased = self.open_mirror(server.url)
        stale = self.open_mirror(server.url, max_staleness=60)
        leased.wait_until_ready(TIMEOUT_SECONDS)
        stale.wait_until_ready(TIMEOUT_SECONDS)
        server.kill()
        wait_until("the lease to expire", lambda: leased.guard("bob") == -1)
        self.assertEqual(stale.guard("bob"), 0)
        server.start()
        wait_until("a new lease", lambda: leased.guard("bob") == 0)

    def test_a_closed_mirror_answers_unknown(self):
        with Mirror(Server(self).url, "users") as users:
            users.wait_until_ready(TIMEOUT_SECONDS)
        users.close()
        self.assertEqual((users.guard("bob"), users.status.state), (-1, "closed"))
        with self.assertRaisesRegex(MirrorError, "closed"):
            users.wait_until_ready(TIMEOUT_SECONDS)

    def test_errors_say_why_a_mirror_is_not_ready(self):
        server = Server(self, password="secret")
        self.wait_for_error(
            self.open_mirror(server.url.replace("secret", "other")), "WRONGPASS"
        )
        self.wait_for_error(self.open_mirror(server.url, max_bytes=100), "max_bytes")
        with self.assertRaisesRegex(MirrorError, "needs a password"):
            self.open_mirror(server.url.replace(":secret@", "")).wait_until_ready(3600)
        self.assertNotIn("secret", repr(self.open_mirror(server.url)))

    def test_invalid_arguments_fail_in_the_constructor(self):
        url = Server(self).url
        self.assertRaises(ValueError, Mirror, url.replace("redis", "http"), "users")
        self.assertRaises(TypeError, Mirror, url, None)
        for name, value in [
            ("max_staleness", -1),
            ("max_staleness", float("nan")),
            ("max_bytes", -1),
            ("tls_cert_file", "cert.pem"),
        ]:
            self.assertRaises(ValueError, Mirror, url, "users", **{name: value})
        self.assertRaises(ValueError, self.open_mirror(url).wait_until_ready, -1)

    def test_a_mirror_connects_with_mutual_tls(self):
        directory = create_directory(self)
        ca, cert, key = (directory / name for name in ["ca", "cert", "key"])
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        run_program(
            *request.split(), "-subj", "/CN=ca", "-out", ca, "-keyout", f"{ca}.key"
        )
        run_program(
            *request.split(),
            *["-subj", "/CN=test", "-out", cert, "-keyout", key],
            *["-CA", ca, "-CAkey", f"{ca}.key"],
            *["-addext", "subjectAltName=IP:127.0.0.1"],
            *["-addext", "basicConstraints=CA:FALSE"],
        )
        port = find_free_port()
        Server(
            self,
            *["--tls-port", port, "--tls-ca-cert-file", ca],
            *["--tls-cert-file", cert, "--tls-key-file", key],
        )
        users = self.open_mirror(
            f"rediss://127.0.0.1:{port}",
            tls_ca_cert_file=ca,
            tls_cert_file=cert,
            tls_key_file=key,
        )
        wait_until("a lease", lambda: users.guard("bob") == 0)
