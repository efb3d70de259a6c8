import asyncio

CODE = """
from toolrail.tools import Toolset

broken, versioned = Toolset("kit"), Toolset("kit")

@broken.write(key="{order}")
@versioned.write(key="{order}", version=2)
async def pay(order: str, currency: str): ...

@versioned.write(key="{order}")
async def pay(order: str, note: str = ""): ...
"""


async def test_a_breaking_change_fails_unless_it_has_a_new_version(fleet, tools, tmp_path):
    @tools.write(key="{order}")
    async def pay(order: str): ...

    await fleet.serve(tools)
    (tmp_path / "next_release.py").write_text(CODE)
    broken, versioned = await asyncio.gather(
        fleet.cli("tools", "diff", "next_release:broken", cwd=tmp_path, postgres=""),
        fleet.cli("tools", "diff", "next_release:versioned", "--json", cwd=tmp_path, postgres=""),
    )
    assert (broken.code, versioned.code) == (1, 0), broken.err + versioned.err
    assert "currency: is new, and required" in broken.out
    assert [(each["version"], each["argument"], each["breaking"]) for each in versioned.json] == [
        (1, "note", False),
        (2, None, False),
    ]
