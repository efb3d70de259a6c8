"""All that ops/ may use of the worker, beside `Worker` itself."""

from .core.buckets import Bucket, BucketState, buckets_of
from .core.call import UNREADABLE, OpenCall, Payload, State, answerable
from .core.rules import BreakerRule
from .decisions import Decision, replay, was_restored
from .policies import limits_in
from .publish.catalog import Catalog, change
from .publish.redaction import Redaction
from .rehearsal import rehearse
from .run.output import encoded as encode_output

__all__ = [
    "UNREADABLE",
    "BreakerRule",
    "Bucket",
    "BucketState",
    "Catalog",
    "Decision",
    "OpenCall",
    "Payload",
    "Redaction",
    "State",
    "answerable",
    "buckets_of",
    "change",
    "encode_output",
    "limits_in",
    "rehearse",
    "replay",
    "was_restored",
]
