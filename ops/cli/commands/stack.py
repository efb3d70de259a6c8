"""`toolrail up` and `toolrail down`."""

from ....infra.settings import Settings
from ....infra.stack import Stack
from ..terminal import JsonFlag, print_json, say, tell


def up(json: JsonFlag = False) -> None:
    """Start a local Kafka and PostgreSQL. Other commands use them when no address is set."""
    addresses = Stack(Settings.load().home).up()
    if json:
        print_json({"kafka": addresses.kafka, "postgres": addresses.postgres})
    else:
        say(f"TOOLRAIL_KAFKA={addresses.kafka}\nTOOLRAIL_POSTGRES={addresses.postgres}")


def down() -> None:
    """Stop the local Kafka and PostgreSQL. Their data is kept."""
    home = Settings.load().home
    Stack(home).down()
    tell(f"The local stack is stopped. Its data is in {home}.")
