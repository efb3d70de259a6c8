import itertools

from hypothesis import given
from hypothesis import strategies as st

from toolrail.contracts.messages import ToolSpec
from toolrail.producers.agent.offer import relevant
from toolrail.producers.agent.pages import pages_of

VERBS = ["get", "list", "create", "cancel", "update", "export", "archive", "approve"]
THINGS = ["invoice", "order", "ticket", "shipment", "booking"]
THINGS += ["coupon", "contact", "payout", "subscription", "review"]
TOOLS = [
    ToolSpec(
        name=f"{verb}_{thing}",
        description=f"{verb.title()} the {thing} of a customer.",
        input_schema={"properties": {f"{thing}Id": {}}},
        toolset="office",
        key=None,
        effect="read",
    )
    for verb, thing in itertools.product(VERBS, THINGS)
]


def test_the_relevant_few_of_eighty_tools_are_found():
    for verb, thing in itertools.product(VERBS, THINGS):
        request = f'Could you {verb.upper()} my "two" {thing}s AND (then) tell me*?'
        assert [tool.name for tool in relevant(TOOLS, request, 1)] == [f"{verb}_{thing}"]
    names = [tool.name for tool in relevant(TOOLS, "Cancelling a booking; export invoices", 6)]
    assert {"cancel_booking", "export_invoice"} <= set(names)


@given(st.text())
def test_any_request_gets_its_count_of_tools(request):
    assert len(relevant(TOOLS, request, 5)) == 5


TEXT = st.text("ab \n", max_size=300).map(lambda text: text * 9)
VALUES = st.recursive(
    TEXT | st.integers(), lambda v: st.lists(v) | st.dictionaries(TEXT, v), max_leaves=8
)


@given(VALUES)
def test_pages_keep_to_their_size(value):
    pages = pages_of(value, 200)
    assert max(map(len, pages)) <= 200
    assert not isinstance(value, str) or "".join(pages) == value
