"""Free ports on loopback."""

import errno
import secrets
import socket

HOST = "127.0.0.1"
# Below the ranges from which systems number outgoing connections. In those, a client that
# keeps reconnecting can take the port of a server that is down for a moment.
PORTS = range(20_000, 32_000)


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def free_ports(count: int) -> list[int]:
    """Distinct ports, drawn at random so that stacks which start together rarely collide."""
    ports: set[int] = set()
    while len(ports) < count:
        with socket.socket() as probe:
            port = secrets.choice(PORTS)
            try:
                probe.bind((HOST, port))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                ports.add(port)
    return list(ports)
