"""Clients that write at once, in short, long, rolled-back and asynchronous transactions."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg

from eca_storage import database
from eca_storage.errors import DatabaseError
from tests.faults import shop

CUSTOMERS = 12

# A Rollback escapes its block if the connection goes just then.
_LOST_CONNECTION = psycopg.DatabaseError, psycopg.Rollback, DatabaseError

_WRITES = [
    "INSERT INTO orders (customer, total) VALUES ({customer}, {customer}.10000000000000000001)",
    "INSERT INTO payments (customer) VALUES ({customer})",
    "UPDATE customers SET version = version + 1 WHERE id = {customer}",
    "WITH new AS (INSERT INTO logins DEFAULT VALUES RETURNING id) SELECT eca.emit('login',"
    " json_build_object('id', id, 'customer', {customer} % 3, 'ok', {customer} < 4)) FROM new",
]


def create_tables(url):
    with database.engine(url).begin() as connection:
        shop.metadata.create_all(connection)
        rows = [{"id": id_, "version": 0} for id_ in range(CUSTOMERS)]
        connection.execute(shop.customers.insert(), rows)


def write_once(connection, rng):
    with connection.transaction():
        if rng.random() < 0.3:
            connection.execute("SET LOCAL synchronous_commit = off")
        for customer in sorted(rng.choices(range(CUSTOMERS), k=rng.randint(1, 4))):
            connection.execute(rng.choice(_WRITES).format(customer=customer))
        if rng.random() < 0.1:  # Others commit later ids meanwhile.
            connection.execute("SELECT pg_sleep(%s)", [rng.uniform(0, 0.3)])
        if rng.random() < 0.1:
            raise psycopg.Rollback


@contextmanager
def writing(url, seed, count=3):
    stop = threading.Event()

    def write(rng):
        while not stop.wait(0.05):
            with suppress(*_LOST_CONNECTION), database.connect(url) as client:
                while not stop.wait(rng.uniform(0, 0.4)):
                    write_once(client, rng)

    with ThreadPoolExecutor(count) as threads:
        clients = [threads.submit(write, random.Random(f"{seed}/{n}")) for n in range(count)]
        try:
            yield
        finally:
            stop.set()
    for client in clients:
        client.result()
