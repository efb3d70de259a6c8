"""All that ops/ may use of the worker, beside `Worker` itself."""

from .core.buckets import Bucket as Bucket
from .core.buckets import BucketState as BucketState
from .core.buckets import buckets_of as buckets_of
from .core.call import UNREADABLE as UNREADABLE
from .core.call import OpenCall as OpenCall
from .core.call import Payload as Payload
from .core.call import State as State
from .core.call import answerable as answerable
from .core.rules import BreakerRule as BreakerRule
from .decisions import Decision as Decision
from .decisions import Replayer as Replayer
from .decisions import RestoreCheck as RestoreCheck
from .policies import limits_in as limits_in
from .publish.catalog import Catalog as Catalog
from .publish.catalog import changes as changes
from .publish.redaction import Redaction as Redaction
from .rehearsal import rehearse as rehearse
from .run.db_use import NOTE_SECONDS as NOTE_SECONDS
from .run.output import encode_output as encode_output
from .schedules import fire_due as fire_due
from .store.retention import prune_toolsets as prune_toolsets
