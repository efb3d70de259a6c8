"""The archive keeps only what its columns don't say. The view every_call must lose nothing."""

import itertools
import json

from tests.core.simulation.calls import TOOLSET, Sent, tool
from tests.ledger.batches import arrival
from toolrail.contracts.bounds import MAX_OUTPUT_BYTES
from toolrail.contracts.messages import Call
from toolrail.contracts.records import identify, read_call
from toolrail.producers.outgoing import encode_call
from toolrail.workers.core.call import Payload
from toolrail.workers.core.lifecycle import next_state
from toolrail.workers.core.outcomes import Returned, Reused, refused

PAY, LOOK = tool("pay", "at_most_once"), tool("look", "read")
REPLY = {"topic": "t.results", "partition": 1, "token": "x"}
AWKWARD = [
    *("plain", "null", " ", "é☃😀", 'a"b', "a\\b", "a\\u0041", "a\nb", "a\x00b", "\x7f\u2028"),
    *("%s%%'", "a/b<&>", '","tool":"pay","arguments":', ',"reply":{}}', "x" * 256),
]
OUTCOMES = [
    *(Returned(text) for text in (b"null", b'"a\\"b\\u0000"', '{"é":[1e400]}'.encode(), b"")),
    Returned(None, "It is no JSON."),
    Returned(b'"%b"' % (b"x" * MAX_OUTPUT_BYTES)),
    Reused(b"1"),
    Reused(b"1", duplicate_of="other"),
    refused("forbidden", "No."),
]


def as_a_client_sends(id, rules, **fields):
    return encode_call(Call(id=id, tool=rules.name, **{"arguments": {}} | fields), REPLY)[0]


async def archive(owner, cases):
    """Check each case of a record, a tool, a key and an outcome. Give the archive's rows."""
    arrivals = [arrival(Sent(f"{n}", case[1], f"{n}"), claim=True) for n, case in enumerate(cases)]
    for new, (record, _, key, _) in zip(arrivals, cases, strict=True):
        call, sent = new.call, read_call(record)
        call.id, call.tenant, call.key, call.payload = sent.id, sent.tenant, key, Payload(record)
        call.call_hash = identify(TOOLSET, sent.tenant, sent.id)
    receipt, changes = await owner.commit(arrivals=arrivals), []
    for new, position, case in zip(arrivals, receipt.positions, cases, strict=True):
        new.call.state, new.call.fencing_token, new.call.attempts = "running", position, 1
        changes.append(next_state(new.call, case[3]))
    assert not (await owner.commit(transitions=changes)).outdated
    rows = await owner.postgres.fetch("SELECT * FROM {schema}.every_call ORDER BY position")
    for row, change, (record, *_) in zip(rows, changes, cases, strict=True):
        sender, published = owner.postgres.messages.sender(read_call(record)), change.records[0]
        assert sender.record(change.call.id, row["result"]) == published
        kept, sent = (
            read_call(each).model_dump(exclude={"reply"}) for each in (row["record"], record)
        )
        assert kept == sent
    return await owner.postgres.fetch("SELECT * FROM {schema}.finished ORDER BY position")


async def test_awkward_ids_keys_and_tenants_come_back(owner):
    cases = []
    for n, text in enumerate(AWKWARD):
        of_tenant = as_a_client_sends("c", PAY, principal={"id": text, "tenant": text})
        cases += [
            (as_a_client_sends(text, PAY), PAY, "k", Returned(b"1")),
            (
                as_a_client_sends(f"key {n}", LOOK, arguments={text: text}),
                LOOK,
                text,
                Returned(b"1"),
            ),
            (of_tenant, PAY, None, Returned(b"1")),
        ]
    cases.append(
        (as_a_client_sends("empty", PAY, principal={"tenant": ""}), PAY, "", Returned(b"1"))
    )
    rows = await archive(owner, cases)
    assert {row["result"] is None for row in rows} == {True, False}
    assert {row["record"] is None for row in rows} == {True, False}


async def test_every_outcome_comes_back_at_any_time(owner, postgres):
    for now in 1_798_574_976.0, 1_798_574_976.000001, 1_798_574_399.9999996, 4e9 + 0.1234565:
        await postgres.set_clock(now)
        await postgres.fetch("DELETE FROM {schema}.finished")
        cases = itertools.product((PAY, LOOK), OUTCOMES)
        await archive(
            owner, [(as_a_client_sends(f"{n}", t), t, "k", o) for n, (t, o) in enumerate(cases)]
        )


async def test_records_of_other_clients_come_back(owner):
    head = '{"v":1,"id":"%d","tool":"pay","arguments":'
    tails = [
        "{}}",
        'null,"reply":{}}',
        '{"a":1,"reply":{"token":"x"}}}',
        '{"a":1,"reply":{"token":"x"}},"reply":{"token":"y"}}',
        '{},"reply":{"token":"}"}}',
        '{},"reply":{"token":"x"},"run_id":"r"}',
        '{},"reply":{"token":"x"}} ',
        '{},"metadata":{"a":1,"reply":{}},"reply":{"token":"x"}}',
        '"{\\"a\\":1,\\"reply\\":{}}","reply":{"token":"x"}}',
        '{"a":"%s"},"reply":{}}' % ("x" * 3000),
    ]
    records = [(head % n + tail).encode() for n, tail in enumerate(tails)]
    records.append(json.dumps({"tool": "pay", "id": "spaced", "reply": REPLY}).encode())
    await archive(owner, [(record, PAY, "k", Returned(b"1")) for record in records])
