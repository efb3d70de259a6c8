-- name: server_facts
-- The settings as this role gets them, which may differ from the server's own.
SELECT current_setting('server_version') AS version,
    current_setting('fsync') AS fsync,
    current_setting('full_page_writes') AS full_page_writes,
    current_setting('synchronous_standby_names') AS synchronous_standby_names,
    current_setting('application_name') AS application_name,
    current_setting('transaction_read_only')::boolean AS read_only;

-- name: ungranted
-- The ledger's tables and sequences that this role can't fully use. A tool's own tables may share
-- the schema, so $2 names the ledger's.
SELECT relname FROM pg_class
WHERE relnamespace = to_regnamespace($1) AND relname = ANY($2::text[]) AND NOT CASE relkind
    WHEN 'S' THEN has_sequence_privilege(oid, 'USAGE')
    ELSE has_table_privilege(oid, 'SELECT') AND has_table_privilege(oid, 'INSERT')
        AND has_table_privilege(oid, 'UPDATE') AND has_table_privilege(oid, 'DELETE')
END
ORDER BY relname;
