import asyncio
import sys
from asyncio.subprocess import PIPE

from tests.support.fleet import ROOT


async def test_the_trip_is_booked_and_charged_once(fleet):
    process = await asyncio.create_subprocess_exec(
        sys.executable, ROOT / "examples/travel/trip.py", env=fleet.env(), stdin=PIPE, stdout=PIPE
    )
    printed = (await process.communicate(b"y\n"))[0].decode()
    assert "'Charge $374.00 for booking B3+B4+B5'? [y/N]" in printed
    assert printed.index("book_trip gone") < printed.rindex("search_flights")
    assert printed.splitlines()[-4:] == [
        "done 'Booked. Your receipt is R1.'",
        "searches overlapped: True",
        "reservations: 5, given up: 2",
        "payment requests: 2, charges: 1",
    ]
