"""Start a worker, a relay and the mailer on a new database, and place four orders."""

import contextlib
import os
import secrets
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from toolrail.infra.settings import Settings
from toolrail.infra.stack import Stack

ORDERS = [("ann", "good"), ("bob", "declined"), ("cem", "good"), ("dee", "good")]
TOOLRAIL = "-m", "toolrail.ops"


@contextlib.contextmanager
def started(*words):
    """Give its output, once it has said that it is ready."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        [sys.executable, *words], cwd=Path(__file__).parent, **options
    ) as process:
        try:
            said = ""
            while "ready" not in (line := process.stdout.readline()):
                said += line or sys.exit(said)
            yield process.stdout
        finally:
            process.terminate()


@contextlib.contextmanager
def second_database(postgres, name):
    with psycopg.connect(postgres, autocommit=True) as db:
        db.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(postgres)._replace(path=f"/{name}").geturl()
        finally:
            db.execute(f"DROP DATABASE {name} WITH (FORCE)")


def place_orders(mails):
    import shop

    shop.create_tables()
    shop.Stock.objects.create(item="kettle", count=2)
    for customer, card in ORDERS:
        try:
            shop.place_order(customer, "kettle", card)
        except shop.Declined:
            print(f"The card of {customer} was declined.")
    for _ in range(shop.Order.objects.count()):
        print(next(line for line in mails if line.startswith("To ")), end="")
    print("Orders:", *shop.Order.objects.order_by("pk").values_list("status", flat=True))


settings, name = Settings.load(), f"orders_{secrets.token_hex(4)}"
postgres = settings.postgres or Stack(settings.home).up().postgres
with second_database(postgres, name) as url:
    os.environ["DATABASE_URL"] = os.environ["TOOLRAIL_DATABASE"] = url
    os.environ.setdefault("TOOLRAIL_NAMESPACE", name)
    with (
        started(*TOOLRAIL, "worker", "fulfilment:orders"),
        started(*TOOLRAIL, "relay"),
        started("mailer.py") as mails,
    ):
        place_orders(mails)
