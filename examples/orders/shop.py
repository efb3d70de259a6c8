"""The Django side: an order and its call commit together, or neither does."""

import os
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.db import connection, models, transaction

from toolrail.producers.django import enqueue

url = urlsplit(os.environ["DATABASE_URL"])
where = {"HOST": url.hostname, "PORT": url.port, "NAME": url.path[1:]}
who = {"USER": url.username, "PASSWORD": url.password}
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql"} | where | who})
django.setup()


class Order(models.Model):
    item = models.TextField()
    status = models.TextField(default="placed")

    class Meta:
        app_label = "shop"


class Stock(models.Model):
    item = models.TextField(primary_key=True)
    count = models.IntegerField()

    class Meta:
        app_label = "shop"


class Declined(Exception):
    pass


@transaction.atomic
def place_order(customer, item, card):
    order = Order.objects.create(item=item)
    arguments = {"order_id": order.pk, "item": item}
    enqueue("fulfil", arguments, id=f"fulfil-{order.pk}", principal={"id": customer})
    if card != "good":
        raise Declined
    return order


def create_tables():
    with connection.schema_editor() as editor:
        for model in (Order, Stock):
            editor.create_model(model)
