"""The ACLs and grants of docs/guides/deploy.md, read from the page so that it can't be wrong."""

import re

from aiokafka.protocol.admin import CreateAclsRequest

from tests.support.fleet import ROOT

PAGE = (ROOT / "docs/guides/deploy.md").read_text()
_RESOURCES = {"topic": 2, "group": 3}
_PATTERNS = {"literal": 3, "prefixed": 4}
_OPERATIONS = {"Read": 3, "Write": 4, "Create": 5, "Alter": 7, "Describe": 8, "DescribeConfigs": 10}
_ALLOW = 3
_ROW = re.compile(r"^\| `(\w+)` \| (.+) \| (topic|group) \| (.+) \| (\w+) \|$", re.MULTILINE)


async def allow(fleet, *, but=None):
    """Create the ACLs in the fleet's namespace. `but` is a user and a name to leave out."""
    async with fleet.kafka_admin() as admin:
        for user, operations, resource, names, pattern in _ROW.findall(PAGE):
            for name in re.findall(r"`toolrail\.(.*?)`", names):
                for operation in operations.split(", ") if (user, name) != but else ():
                    where = _RESOURCES[resource], f"{fleet.namespace}.{name}", _PATTERNS[pattern]
                    who = f"User:{user}", "*", _OPERATIONS[operation], _ALLOW
                    response = await admin._send_request(CreateAclsRequest(*where, *who))
                    assert response.creation_responses[0][0] == 0


async def grant(fleet, password):
    script = re.search(r"```sql file=roles.sql\n(.*?)```", PAGE, re.DOTALL)[1]
    script = script.replace("LOGIN", f"LOGIN PASSWORD '{password}'")
    await fleet.db.execute(script.replace("toolrail", fleet.namespace))
