"""The real `octavia-api` with its noop drivers, and a stand-in for the worker that finishes operations."""

import http.client
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx

from tests.lab.binaries import cached
from tests.lab.processes import Process, free_port

VERSION = "19.0.0"
_REQUIREMENTS = Path(__file__).with_name("octavia-requirements.txt")
_CONFIG = """
[DEFAULT]
transport_url = fake://
[api_settings]
bind_host = 127.0.0.1
bind_port = {port}
auth_strategy = noauth
enabled_provider_drivers = noop_driver:noop
default_provider_driver = noop_driver
pagination_max_limit = 4
[certificates]
cert_manager = noop_cert_manager
[controller_worker]
amphora_driver = amphora_noop_driver
compute_driver = compute_noop_driver
image_driver = image_noop_driver
network_driver = network_noop_driver
[haproxy_amphora]
timeout_client_data = 600000
timeout_member_data = 600000
[database]
connection = sqlite:///{database}
sqlite_synchronous = false
pool_timeout =
[oslo_messaging_notifications]
driver = noop
"""
_MAKE_TABLES = """
import sys
from sqlalchemy import create_engine, orm
from octavia.db import base_models, models
from octavia.tests.functional.db.base import OctaviaDBTestBase as Seeder

engine = create_engine("sqlite:///" + sys.argv[1])
base_models.BASE.metadata.create_all(engine)
with orm.Session(engine) as session:
    Seeder()._seed_lookup_tables(session)
    session.commit()
"""
TABLES = ("load_balancer", "listener", "pool", "health_monitor", "member")
_FINISH_DELETIONS = """
UPDATE pool SET provisioning_status = 'PENDING_DELETE' WHERE load_balancer_id IN (
    SELECT id FROM load_balancer WHERE provisioning_status = 'PENDING_DELETE');
DELETE FROM load_balancer WHERE provisioning_status = 'PENDING_DELETE';
DELETE FROM pool WHERE provisioning_status = 'PENDING_DELETE';
DELETE FROM listener WHERE provisioning_status = 'PENDING_DELETE'
    OR load_balancer_id NOT IN (SELECT id FROM load_balancer);
DELETE FROM health_monitor WHERE provisioning_status = 'PENDING_DELETE'
    OR pool_id NOT IN (SELECT id FROM pool);
DELETE FROM member WHERE provisioning_status = 'PENDING_DELETE' OR pool_id NOT IN (SELECT id FROM pool);
UPDATE listener SET default_pool_id = NULL WHERE default_pool_id NOT IN (SELECT id FROM pool);
"""


def installed():
    """A virtual environment that holds Octavia, and its empty database as `empty.db`."""
    with cached(f"octavia-{VERSION}") as (prefix, complete):
        if not complete:
            print(f"Installing Octavia {VERSION} into {prefix} (first run only)", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", "--clear", prefix], check=True)
            subprocess.run([prefix / "bin/pip", "install", "-q", "-r", _REQUIREMENTS], check=True)
        if not (prefix / "empty.db").exists():
            (prefix / "draft.db").unlink(missing_ok=True)
            subprocess.run([prefix / "bin/python", "-c", _MAKE_TABLES, prefix / "draft.db"], check=True)
            (prefix / "draft.db").rename(prefix / "empty.db")
    return prefix


class OctaviaServer:
    """A context manager. Its pages hold four items, so that most tests page."""

    def __init__(self, folder):
        self._folder = folder
        self._database = folder / "octavia.db"
        self._port = free_port()

    def __enter__(self):
        prefix, config = installed(), self._folder / "octavia.conf"
        shutil.copy(prefix / "empty.db", self._database)
        config.write_text(_CONFIG.format(port=self._port, database=self._database))
        self._process = Process(
            [prefix / "bin/octavia-api", "--config-file", config], self._folder / "api.log"
        )
        deadline = time.monotonic() + 120
        while self._process.running and time.monotonic() < deadline:
            with suppress(ConnectionError):
                self.send("GET", "/")
                return self
            time.sleep(0.1)
        self._process.kill()
        raise RuntimeError(f"octavia-api did not start:\n{self._process.output()}")

    def __exit__(self, *_):
        self._process.kill()

    def send(self, method, target, content=b""):
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)) as connection:
            headers = {"Accept": "application/json"} | (
                {"Content-Type": "application/json"} if content else {}
            )
            connection.request(method, target, content or None, headers)
            reply = connection.getresponse()
            return httpx.Response(reply.status, content=reply.read())

    def sql(self, statement, *values):
        with self._connect() as database:
            return [dict(row) for row in database.execute(statement, values)]

    def finish(self, failing=()):
        """Ends each pending operation. In the tables named by `failing`, a creation ends in ERROR."""
        script = [
            f"UPDATE {t} SET provisioning_status = 'ERROR' WHERE provisioning_status = 'PENDING_CREATE';"
            for t in failing
        ]
        script += [_FINISH_DELETIONS]
        script += [
            f"UPDATE {t} SET provisioning_status = 'ACTIVE' WHERE provisioning_status LIKE 'PENDING%';"
            for t in TABLES
        ]
        with self._connect() as database:
            database.executescript("\n".join(["BEGIN IMMEDIATE;", *script, "COMMIT;"]))

    def reset(self):
        self.sql("UPDATE load_balancer SET provisioning_status = 'PENDING_DELETE'")
        self.finish()

    def _connect(self):
        database = sqlite3.connect(self._database, timeout=30, isolation_level=None)
        database.row_factory = sqlite3.Row
        database.execute("PRAGMA synchronous = OFF")
        return closing(database)
