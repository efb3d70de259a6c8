"""Charge for some orders through a provider that misbehaves, while workers are killed."""

import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from provider import Provider, Reply, serving

from toolrail.producers import BlockingClient, ToolrailError

ORDERS, KILLS_AFTER = 40, (10, 25)
TOOLRAIL = sys.executable, "-m", "toolrail.ops"


def start_worker(closing: ExitStack) -> subprocess.Popen[bytes]:
    command, here = [*TOOLRAIL, "worker", "payments:payments"], Path(__file__).parent
    worker = subprocess.Popen(command, cwd=here, stderr=subprocess.PIPE)
    closing.callback(worker.communicate)
    closing.callback(worker.terminate)
    assert worker.stderr
    for line in worker.stderr:
        if b"ready:" in line:
            return worker
    raise ToolrailError(f"A worker did not start: {line.decode()}")


def main(closing: ExitStack) -> None:
    def webhook(event: dict[str, Any]) -> Reply:
        client.complete(event["callback"], output=event["charge"])
        return 200, None

    provider = Provider(f"{closing.enter_context(serving(webhook=webhook))}/webhook")
    url = closing.enter_context(serving(charge=provider.charge, find=provider.find))
    os.environ["PAYMENT_PROVIDER"] = url

    worker, pendings = start_worker(closing), []
    client = closing.enter_context(BlockingClient())
    for order in range(1, ORDERS + 1):
        pendings.append(client.submit("charge", {"order": order}))
        time.sleep(0.05)
        if order in KILLS_AFTER:
            worker.kill()
            print(f"killed the worker after order {order}")
            worker = start_worker(closing)

    print("results:", dict(Counter(pending.result().status for pending in pendings)))
    print("connections that the provider dropped:", provider.dropped)
    once = sum(times == 1 for times in provider.charged.values())
    print(f"orders charged exactly once: {once} of {ORDERS}")


if "TOOLRAIL_KAFKA" not in os.environ:
    subprocess.run([*TOOLRAIL, "up"], stdout=subprocess.DEVNULL, check=True)
try:
    with ExitStack() as stack:
        main(stack)
except ToolrailError as error:
    sys.exit(str(error))
