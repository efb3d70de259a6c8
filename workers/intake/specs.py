"""Finding the keys of calls that only other workers can run, from those workers' specs."""

from collections.abc import Collection, Iterable
from typing import cast

from ...contracts.actions import fingerprint
from ...contracts.arguments.problems import InvalidArguments
from ...contracts.arguments.reader import ArgumentReader
from ...contracts.keys import KeyReader
from ...contracts.messages import Effect, Error
from ...contracts.names import unknown_tool_message
from ...contracts.results import unicode
from ...contracts.stored import StoredSpec
from ...contracts.templates import MissingPrincipal
from ..core.call import OpenCall
from ..core.outcomes import Dead, Refused, refused
from ..core.protocol import Arrival


def read_by_specs(
    arrivals: Iterable[Arrival], known: Iterable[StoredSpec], own_tools: Collection[str]
) -> None:
    specs: dict[str, dict[int, StoredSpec]] = {}
    for spec in known:
        specs.setdefault(spec.name, {})[spec.version] = spec
    readers: dict[tuple[str, int], tuple[KeyReader, ArgumentReader]] = {}
    for arrival in arrivals:
        call, sent = arrival.call, arrival.call.plain()
        if not (versions := specs.get(call.tool)):
            arrival.refusal = refused("unknown_tool", unknown_tool_message(sent.tool, own_tools))
            continue
        call.version = call.version or min(versions)
        if call.version not in versions:
            arrival.refusal = _unknown_version(call, versions)
            continue
        spec = versions[call.version]
        call.effect = cast(Effect, spec.effect)  # as it is, or the call would lose its place
        arrival.by_fingerprint = call.writes  # its options are not known here
        if (spec.name, spec.version) not in readers:
            try:
                made = KeyReader(spec), ArgumentReader(spec.input_schema)
            except ValueError:
                arrival.refusal = _too_new(spec)
                continue
            readers[spec.name, spec.version] = made
        keys, arguments = readers[spec.name, spec.version]
        try:
            call.keys = keys.keys(sent.arguments, sent.principal)
            if call.writes:  # without the tool's validators, until a worker with them runs it
                read = arguments.read(sent.arguments)
                call.fingerprint = fingerprint(call.tool, call.tenant, call.principal, read)
        except (InvalidArguments, MissingPrincipal) as error:
            arrival.refusal = refusal_for(error)


def refusal_for(error: InvalidArguments | MissingPrincipal) -> Refused:
    code = "forbidden" if isinstance(error, MissingPrincipal) else "invalid_arguments"
    return refused(code, unicode(str(error)))


def _unknown_version(call: OpenCall, versions: Iterable[int]) -> Refused:
    known = ", ".join(map(str, sorted(versions)))
    message = f"{call.tool} has no version {call.version}. Nothing was run. It has had: {known}."
    return refused("unknown_tool", message)


def _too_new(spec: StoredSpec) -> Dead:
    message = (
        f"The call reached a worker whose toolrail is too old to read the key or the schema of "
        f"{spec.name}. It may work later."
    )
    return Dead(Error(code="retries_exhausted", message=message, retryable=True))
