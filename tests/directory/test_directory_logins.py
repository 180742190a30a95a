"""Passwords, users and TLS."""

import re
import tempfile
import unittest
from pathlib import Path

from directory_harness import (
    BAD_ADDRESS,
    FAILED,
    INVALID,
    OK,
    REFUSED,
    A,
    DirectoryTest,
)

from tests.soak.directory import HOST, Certificates, Directory

PASSWORD = "se@cret word"
MANUAL = Path(__file__).resolve().parents[2] / "docs" / "directory.md"


class Passwords(DirectoryTest):
    def setUp(self):
        super().setUp()
        self.redis = self.start(Directory(PASSWORD))
        self.address = self.redis.address

    def at(self, login):
        return self.address.replace("//", f"//{login}@")

    def file(self, contents):
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            file.write(contents)
        return file.name

    def test_each_source_works_and_outranks_the_later_ones(self):
        right, wrong = self.file(PASSWORD.encode()), self.file(b"mistaken")
        last = {"QUIESCE_DIRECTORY_PASSWORD": "mistaken"}
        others = last | {"QUIESCE_DIRECTORY_PASSWORD_FILE": wrong}
        for login in ("se%40cret word", ":se@cret%20word", "default:se%40cret word"):
            self.ok(self.user(self.at(login), file=wrong, **others).find())
        self.ok(self.user(file=right, **others).find())
        self.ok(self.user(QUIESCE_DIRECTORY_PASSWORD_FILE=right, **last).find())
        self.ok(self.user(f"{self.address}/3", QUIESCE_DIRECTORY_PASSWORD=PASSWORD).update())
        self.assertIn("db3:", self.redis.ask("INFO", "keyspace"))

    def test_a_file_works_as_editors_save_it(self):
        for start, end in (("", "\n"), ("", "\r\n"), ("\ufeff", "\r\n\r\n")):
            self.ok(self.user(file=self.file(f"{start}{PASSWORD}{end}".encode())).find())

    def test_a_file_that_cannot_work_is_explained(self):
        for path, words in [
            (self.folder / "missing", "missing: No such file"),
            (self.folder, "Is a directory"),
            (self.file(b"\r\n"), "is empty"),
            (self.file(PASSWORD.encode("utf-16")), "UTF-16"),
            (self.file(PASSWORD.encode("utf-16-le")), "UTF-16"),
            (self.file(b"cret" * 1024), "too long"),
            (self.file(b"secret\nsecret\n"), "several lines"),
        ]:
            self.fails(self.user(file=path).opening, INVALID, f"^(?!.*cret).*{words}")
        user = self.user(QUIESCE_DIRECTORY_PASSWORD="cret" * 1024)
        self.fails(user.opening, INVALID, "^(?!.*cret).*too long")

    def test_a_refusal_is_explained_without_the_password(self):
        self.fails(self.user().find(), REFUSED, "NOAUTH")
        self.fails(self.user(self.at(":mistaken")).find(), REFUSED, "^(?!.*mistaken).*WRONGPASS")
        malformed = self.user(self.at(":mistaken") + "x").opening
        self.fails(malformed, BAD_ADDRESS, "^(?!.*mistaken).*malformed")
        for reply, words in [
            (b"-ERR unknown command 'AUTH', with args beginning with: 'mist\r\n", "unknown"),
            (b"-ERR mistaken is not the password\r\n", "refused the login"),
        ]:
            address = self.impostor(lambda _, reply=reply: reply).address
            user = self.user(address, QUIESCE_DIRECTORY_PASSWORD="mistaken")
            self.fails(user.find(), FAILED, f"^(?!.*mist).*{words}")

    def test_the_manuals_rules_are_enough_for_a_node_and_for_a_client(self):
        rules = re.findall(r"ACL SETUSER (\w+) on '>\w+' '(\S+)' (.*)", MANUAL.read_text())
        for name, keys, commands in rules:
            words = [name, "on", ">word", keys, *commands.replace("'", "").split()]
            self.assertEqual(self.redis.ask("ACL", "SETUSER", *words), "OK")
        node = self.user(self.at("node:") + "/1", QUIESCE_DIRECTORY_PASSWORD="word")
        client = self.user(self.at("client:") + "/1", QUIESCE_DIRECTORY_PASSWORD="word")
        known = self.ok(node.update(adds=[1, 2], checks=True, prunes=True)).version
        self.ok(node.update(changes=["-2"], state=1))
        found = self.ok(client.find([1, 2], known))
        self.assertEqual((found.addresses, found.holders), ([A], [[1], []]))
        self.ok(node.update(withdraws=True))
        self.assertEqual(self.redis.ask("ACL", "LOG"), "")
        self.fails(client.update(), REFUSED, "NOPERM")


class Tls(DirectoryTest):
    def setUp(self):
        super().setUp()
        self.tls = Certificates(self.folder, names="DNS:localhost")
        self.redis = self.start(Directory(PASSWORD, self.tls))
        self.address = self.redis.address.replace(HOST, "localhost")
        self.variables = self.tls.variables | {"QUIESCE_DIRECTORY_PASSWORD": PASSWORD}

    def tls_user(self, address="", **changes):
        changed = {f"QUIESCE_DIRECTORY_{name}_FILE": str(path) for name, path in changes.items()}
        return self.user(address, **self.variables | changed)

    def test_it_carries_long_requests_and_connects_again(self):
        user = self.tls_user()
        self.ok(user.update(adds=range(5000)))
        self.assertEqual(self.redis.ask("CLIENT", "KILL", "TYPE", "normal"), "1")
        self.assertEqual(self.ok(user.find(range(20_000))).holders, [[1]] * 5000 + [[]] * 15_000)

    def test_the_systems_store_and_a_key_in_the_certificates_file_work(self):
        both = self.folder / "both.pem"
        parts = (self.tls.client, self.tls.key_of(self.tls.client))
        both.write_text("".join(Path(part).read_text() for part in parts))
        self.variables["SSL_CERT_FILE"] = self.tls.authority
        self.ok(self.tls_user(CA="", CERT=both, KEY="").find())

    def test_a_server_that_is_not_the_one_meant_is_refused(self):
        self.fails(self.tls_user(CA="").find(), REFUSED, "certificate is not accepted")
        self.fails(self.tls_user(self.redis.address).find(), REFUSED, "IP address mismatch")
        (self.folder / "other").mkdir()
        other = Certificates(self.folder / "other", names=f"IP:{HOST},DNS:elsewhere.invalid")
        address = self.start(Directory(tls=other)).address
        self.ok(self.user(address, **other.variables).find())
        by_name = self.user(address.replace(HOST, "localhost"), **other.variables)
        self.fails(by_name.find(), REFUSED, "hostname mismatch")
        self.fails(self.tls_user(address).find(), REFUSED, "certificate is not accepted")

    def test_mistakes_in_the_set_up_are_explained(self):
        self.assertRegex(self.tls_user(CERT="", KEY="").find().text, "QUIESCE_DIRECTORY_CERT_FILE")
        self.fails(self.tls_user(CA=self.folder / "none").opening, INVALID, "No such file.*CA_FILE")
        self.fails(self.tls_user(CERT="").opening, INVALID, "KEY_FILE is set alone")
        wrong_key = self.tls.key_of(self.tls.server)
        self.fails(self.tls_user(KEY=wrong_key).opening, INVALID, "mismatch.*KEY_FILE")
        plain = self.impostor(lambda _: b"-ERR unknown command\r\n").address
        user = self.tls_user(plain.replace("redis:", "rediss:"))
        self.fails(user.find(), REFUSED, "that the port is for TLS")
        answer = self.user(self.redis.address.replace("rediss:", "redis:")).find()
        self.assertNotEqual(answer.status, OK)
        self.assertRegex(answer.text, "rediss://")


if __name__ == "__main__":
    unittest.main()
