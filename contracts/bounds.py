"""The stated limits on a call and its result."""

# Half of Kafka's default record limit, and more than a model writes in one turn.
MAX_CALL_BYTES = 512 * 1024
# Levels of objects and arrays in `arguments`, `metadata` or an output. Parsers stop near 200.
MAX_DEPTH = 64
# A deeper record is unreadable, so that reading it never depends on how much stack is left.
MAX_RECORD_DEPTH = 150
# Ids, tenants, principals' ids, run ids, tool names and reply tokens.
MAX_ID_CHARS = 256
# A key is indexed, and a PostgreSQL index entry holds about 2,690 bytes.
MAX_KEY_BYTES = 1024
# Of one call. Its admission holds the partition of each, and adds a row for each.
MAX_KEYS = 64
# The calls that one names in `after`. Its admission looks each up.
MAX_AFTER = 1024
# For so long such a call may be missing from Kafka, as while its partition elects a leader.
AFTER_SECONDS = 30
# Metadata is echoed in each result, beside the output.
MAX_METADATA_BYTES = 64 * 1024
# A larger output is left out of the result, so that the result fits in a Kafka record.
MAX_OUTPUT_BYTES = 512 * 1024
# The ledger keeps an output that was left out, up to this size.
MAX_STORED_OUTPUT_BYTES = 16 * 1024 * 1024
# Each replaces the last in its call's row, and comes back with every claim.
MAX_CHECKPOINT_BYTES = 64 * 1024
# Error messages are written for a model, and tracebacks are stored for each attempt.
MAX_MESSAGE_CHARS = 8 * 1024
# Of one workflow, without its undos. Each is in the journal, which is stored whole for each.
MAX_STEPS = 1000
# Workflows inside workflows. One that calls itself three times at once makes 59,049 calls.
MAX_WORKFLOW_DEPTH = 10
