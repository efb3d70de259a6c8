CREATE SCHEMA released;

CREATE TABLE public.effects (
    number integer NOT NULL,
    account text,
    call_id text,
    token bigint,
    idempotency_key text
);

CREATE SEQUENCE public.effects_number_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

ALTER SEQUENCE public.effects_number_seq OWNED BY public.effects.number;

CREATE TABLE public.toolrail_run_records (
    run text NOT NULL,
    number integer NOT NULL,
    record text NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE released.approvals (
    ident bytea NOT NULL,
    action bigint NOT NULL,
    autonomy text NOT NULL,
    approved boolean DEFAULT false NOT NULL,
    notice bytea NOT NULL,
    CONSTRAINT approvals_autonomy_check CHECK ((autonomy = ANY (ARRAY['confirm'::text, 'escalate'::text])))
);

CREATE TABLE released.buckets (
    id bigint NOT NULL,
    name text NOT NULL,
    full_at double precision NOT NULL,
    shut_until double precision NOT NULL,
    failures integer NOT NULL,
    starved bigint NOT NULL,
    starved_until double precision NOT NULL
)
WITH (fillfactor='50');

CREATE TABLE released.calls (
    seq bigint NOT NULL,
    token bigint NOT NULL,
    worker bigint,
    first_seq bigint,
    first_died_at timestamp with time zone,
    action bigint,
    admitted_at timestamp with time zone DEFAULT now() NOT NULL,
    started_at timestamp with time zone,
    ready_at timestamp with time zone,
    deadline timestamp with time zone,
    finished_at timestamp with time zone,
    died_at timestamp with time zone,
    partition integer NOT NULL,
    version integer NOT NULL,
    revision integer DEFAULT 0 NOT NULL,
    attempts integer NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    crashes integer DEFAULT 0 NOT NULL,
    doubtful boolean DEFAULT false NOT NULL,
    resent boolean DEFAULT false NOT NULL,
    cancelled boolean DEFAULT false NOT NULL,
    forced boolean DEFAULT false NOT NULL,
    redone boolean DEFAULT false NOT NULL,
    ident bytea NOT NULL,
    toolset text NOT NULL,
    state text NOT NULL,
    tool text NOT NULL,
    effect text,
    code text,
    applied text,
    id bytea NOT NULL,
    tenant bytea,
    principal bytea,
    key bytea,
    run_id bytea,
    trace text,
    record bytea NOT NULL,
    original bytea,
    result bytea,
    output bytea,
    lane bytea GENERATED ALWAYS AS (
CASE
    WHEN (state = ANY (ARRAY['waiting'::text, 'running'::text, 'held'::text])) THEN COALESCE(key, ('\377'::bytea || ident))
    ELSE NULL::bytea
END) STORED,
    incoming_seq bigint GENERATED ALWAYS AS (
CASE
    WHEN (state = 'incoming'::text) THEN seq
    ELSE NULL::bigint
END) STORED,
    dead_seq bigint GENERATED ALWAYS AS (
CASE
    WHEN (state = ANY (ARRAY['dead'::text, 'held'::text])) THEN COALESCE(first_seq, seq)
    ELSE NULL::bigint
END) STORED,
    expires_at timestamp with time zone GENERATED ALWAYS AS (
CASE
    WHEN (cancelled AND (state = ANY (ARRAY['waiting'::text, 'awaiting'::text]))) THEN admitted_at
    WHEN (state = 'waiting'::text) THEN deadline
    WHEN (state = 'awaiting'::text) THEN LEAST(deadline, ready_at)
    ELSE NULL::timestamp with time zone
END) STORED,
    done_at timestamp with time zone GENERATED ALWAYS AS (
CASE
    WHEN (state = 'done'::text) THEN finished_at
    ELSE NULL::timestamp with time zone
END) STORED,
    CONSTRAINT state_has_its_fields CHECK (
CASE
    WHEN (state = ANY (ARRAY['done'::text, 'dead'::text, 'held'::text])) THEN (result IS NOT NULL)
    WHEN (state = 'running'::text) THEN (worker IS NOT NULL)
    ELSE (state = ANY (ARRAY['incoming'::text, 'waiting'::text, 'awaiting'::text]))
END)
)
WITH (autovacuum_vacuum_scale_factor='0.05');

CREATE TABLE released.events (
    ident bytea NOT NULL,
    number bigint NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL,
    revision integer NOT NULL,
    attempt integer NOT NULL,
    kind text NOT NULL,
    detail bytea NOT NULL,
    actor text
);

ALTER TABLE released.events ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME released.events_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE released.keys (
    id text NOT NULL,
    digest bytea NOT NULL,
    roles text[] NOT NULL,
    principal text NOT NULL,
    tenant text,
    acts_for_users boolean NOT NULL,
    rate text,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    revoked_at timestamp with time zone
);

CREATE TABLE released.logins (
    digest bytea NOT NULL,
    key text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);

CREATE TABLE released.migrations (
    number integer NOT NULL,
    oldest_reader integer DEFAULT 1 NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE released.nudges (
    toolset text NOT NULL,
    partition integer NOT NULL,
    lane bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0');

CREATE SEQUENCE released.numbers
    START WITH 4096
    INCREMENT BY 4096
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

CREATE TABLE released.outbox (
    id bigint NOT NULL,
    due_at timestamp with time zone NOT NULL,
    topics text[] NOT NULL,
    partitions integer[] NOT NULL,
    keys bytea[] NOT NULL,
    payloads bytea[] NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0');
ALTER TABLE ONLY released.outbox ALTER COLUMN topics SET STORAGE EXTERNAL;
ALTER TABLE ONLY released.outbox ALTER COLUMN partitions SET STORAGE EXTERNAL;
ALTER TABLE ONLY released.outbox ALTER COLUMN keys SET STORAGE EXTERNAL;
ALTER TABLE ONLY released.outbox ALTER COLUMN payloads SET STORAGE EXTERNAL;

ALTER TABLE released.outbox ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME released.outbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE released.partitions (
    toolset text NOT NULL,
    number integer NOT NULL,
    epoch bigint DEFAULT 0 NOT NULL,
    worker bigint,
    next_offset bigint,
    appended_ms bigint DEFAULT 0 NOT NULL,
    lost_records bigint DEFAULT 0 NOT NULL
);

CREATE TABLE released.pauses (
    toolset text NOT NULL,
    tool text NOT NULL,
    since timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE released.permits (
    token bigint NOT NULL,
    bucket bigint NOT NULL,
    worker bigint NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0');

CREATE TABLE released.senders (
    ident bytea NOT NULL,
    digest bytea GENERATED ALWAYS AS (sha256(echo)) STORED NOT NULL,
    topic text NOT NULL,
    partition integer NOT NULL,
    echo bytea NOT NULL
);

CREATE TABLE released.tools (
    name text NOT NULL,
    version integer NOT NULL,
    toolset text NOT NULL,
    key text,
    effect text NOT NULL,
    spec bytea NOT NULL,
    policy jsonb NOT NULL
);

CREATE TABLE released.toolsets (
    name text NOT NULL,
    partitions integer NOT NULL,
    CONSTRAINT toolsets_partitions_check CHECK ((partitions > 0))
);

CREATE TABLE released.trust (
    tool text NOT NULL,
    who bytea NOT NULL,
    successes integer NOT NULL
);

CREATE TABLE released.workers (
    id bigint NOT NULL,
    toolset text NOT NULL,
    tools text[] NOT NULL,
    host text NOT NULL,
    pid integer NOT NULL,
    lease_seconds double precision NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    expires_at timestamp with time zone NOT NULL
);

ALTER TABLE ONLY public.effects ALTER COLUMN number SET DEFAULT nextval('public.effects_number_seq'::regclass);

INSERT INTO public.effects VALUES
	(1, 'done', 'done-deposit', 24577, NULL),
	(2, 'done', 'done-charge', 36864, '461a045d969db496be26b72735ee56e4'),
	(3, 'done', 'done-wire', 40961, NULL),
	(4, 'done', 'done-greet', 40963, NULL),
	(5, 'done', 'done-audit', 45056, NULL),
	(6, 'greeted', 'greeted', 61441, NULL),
	(8, 'dead-charge', 'dead-charge', 69632, '8a6e6a8e1e113a8306e8b9051d751dfa'),
	(9, 'dead-wire', 'dead-wire', 73729, NULL),
	(11, 'running-charge', 'running-charge', 114688, 'c8ef062e988cbe44c8da0d2ea75ab6b6'),
	(12, 'running-wire', 'running-wire', 118785, NULL),
	(13, 'in-folder', 'in-folder:1.1', 192513, NULL),
	(14, 'in-postgres', 'in-postgres:1.1', 233473, NULL);

INSERT INTO public.toolrail_run_records VALUES
	('5aa1c7c611c321c61b8ed29d9c2804116474f776598eb6a682bc5eaf030e3ddc', 0, '{"kind":"started","v":1,"run_id":"in-postgres","prompt":"Rename it.","principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"instructions":"","tools":[{"name":"audit","version":1,"toolset":"bank","description":"Order an audit.","input_schema":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"at_most_once","sensitive":[],"on_dead":"continue","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0},{"name":"balance","version":1,"toolset":"bank","description":"Count an account''s changes.","input_schema":{"properties":{"account":{"type":"string"},"trouble":{"default":"","type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"read","sensitive":[],"on_dead":"continue","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0},{"name":"charge","version":1,"toolset":"bank","description":"Charge a card, at a provider that ignores repeats.","input_schema":{"properties":{"account":{"type":"string"},"trouble":{"default":"","type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"idempotent","sensitive":[],"on_dead":"continue","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0},{"name":"close","version":1,"toolset":"bank","description":"Close an account, if someone agrees.","input_schema":{"properties":{"account":{"type":"string"},"pin":{"default":"","type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"at_most_once","sensitive":["pin"],"on_dead":"continue","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0},{"name":"deposit","version":1,"toolset":"bank","description":"Pay in.","input_schema":{"properties":{"account":{"type":"string"},"trouble":{"default":"","type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"transactional","sensitive":[],"on_dead":"continue","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0},{"name":"greet","version":1,"toolset":"bank","description":"Send a letter, at most once a day.","input_schema":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"at_most_once","sensitive":[],"on_dead":"continue","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0},{"name":"rename","version":1,"toolset":"bank","description":"Rename an account. An operator has paused this.","input_schema":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"at_most_once","sensitive":[],"on_dead":"continue","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0},{"name":"settle","version":1,"toolset":"bank","description":"Make a change that later ones must not overtake.","input_schema":{"properties":{"account":{"type":"string"},"trouble":{"default":"","type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"at_most_once","sensitive":[],"on_dead":"hold","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0},{"name":"wire","version":1,"toolset":"bank","description":"Send money, at a provider that repeats whatever it is told.","input_schema":{"properties":{"account":{"type":"string"},"trouble":{"default":"","type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"at_most_once","sensitive":[],"on_dead":"continue","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0}],"builtins":[{"name":"read_saved_output","version":1,"toolset":"","description":"Read one page of an earlier call''s output, when its answer said that there is more.","input_schema":{"type":"object","properties":{"call":{"type":"string","description":"The id that the answer gave."},"page":{"type":"integer","minimum":1,"description":"The first is 1."}},"required":["call","page"],"additionalProperties":false},"key":null,"effect":"read","sensitive":[],"on_dead":"continue","tags":[],"view":[]}],"after":null}', '2026-12-29 16:38:08.408123+00'),
	('5aa1c7c611c321c61b8ed29d9c2804116474f776598eb6a682bc5eaf030e3ddc', 1, '{"kind":"asked","said":[],"phase":["audit","balance","charge","close","deposit","greet","rename","settle","wire"],"checkpoint":false,"tool_choice":"auto","turn":{"text":"","calls":[{"tool":"wire","arguments":{"account":"in-postgres"}}],"tokens":0,"output_tokens":0,"cache_read_tokens":0,"cache_write_tokens":0,"cut_off":null,"native":null},"cost":null}', '2026-12-29 16:38:08.410135+00'),
	('5aa1c7c611c321c61b8ed29d9c2804116474f776598eb6a682bc5eaf030e3ddc', 2, '{"kind":"sent","ids":["in-postgres:1.1"],"at":"2026-12-29T16:38:08.411655Z"}', '2026-12-29 16:38:08.411874+00'),
	('5aa1c7c611c321c61b8ed29d9c2804116474f776598eb6a682bc5eaf030e3ddc', 3, '{"kind":"heard","results":[{"v":1,"id":"in-postgres:1.1","toolset":"bank","tenant":"acme","revision":0,"tool":"wire","key":"account:in-postgres","status":"ok","applied":"yes","output":{"changed":"in-postgres"},"output_omitted":false,"error":null,"attempts":1,"duplicate_of":null,"cached":false,"informed":null,"finished_at":"2026-12-29T16:38:08.420893Z","run_id":"in-postgres","metadata":{},"reply":{"topic":null,"partition":11,"token":"45281d11606daf29-31"}}],"unanswered":[]}', '2026-12-29 16:38:08.426743+00'),
	('5aa1c7c611c321c61b8ed29d9c2804116474f776598eb6a682bc5eaf030e3ddc', 4, '{"kind":"told","answers":[{"text":"{\"changed\": \"in-postgres\"}","is_error":false}],"invalid":false,"cut":false}', '2026-12-29 16:38:08.428383+00'),
	('5aa1c7c611c321c61b8ed29d9c2804116474f776598eb6a682bc5eaf030e3ddc', 5, '{"kind":"asked","said":[],"phase":["audit","balance","charge","close","deposit","greet","rename","settle","wire"],"checkpoint":false,"tool_choice":"auto","turn":{"text":"","calls":[{"tool":"rename","arguments":{"account":"in-postgres"}}],"tokens":0,"output_tokens":0,"cache_read_tokens":0,"cache_write_tokens":0,"cut_off":null,"native":null},"cost":null}', '2026-12-29 16:38:08.429505+00'),
	('5aa1c7c611c321c61b8ed29d9c2804116474f776598eb6a682bc5eaf030e3ddc', 6, '{"kind":"sent","ids":["in-postgres:2.1"],"at":"2026-12-29T16:38:08.430816Z"}', '2026-12-29 16:38:08.431098+00');

INSERT INTO released.approvals VALUES
	('b\326\3023\0006}\022i\234\371\237\252\316S<', -886130494508495272, 'confirm', false, '{"v":1,"id":"denied","toolset":"bank","tenant":"acme","tool":"close","key":"account:denied","kind":"awaiting_approval","attempt":0,"message":"The call waits for someone to approve it.","at":"2026-12-29T16:38:06.560073Z","preview":"close {\\"account\\": \\"denied\\", \\"pin\\": \\"[redacted]\\"}","autonomy":"confirm","expires_at":"2027-01-05T16:38:06.560052Z"}'),
	('\001\267\277\354_\270\305\310\303J^\347+Qm\025', 8008960144776243267, 'confirm', false, '{"v":1,"id":"awaiting","toolset":"bank","tenant":"acme","tool":"close","key":"account:awaiting","kind":"awaiting_approval","attempt":0,"message":"The call waits for someone to approve it.","at":"2026-12-29T16:38:07.183773Z","preview":"close {\\"account\\": \\"awaiting\\", \\"pin\\": \\"[redacted]\\"}","autonomy":"confirm","expires_at":"2026-12-30T16:38:07.168776Z"}'),
	('&\207\370n\326x \341^\204\257O\240\213\325\373', -7120422661935136524, 'confirm', true, '{"v":1,"id":"approved","toolset":"bank","tenant":"acme","tool":"close","key":"account:running-wire","kind":"awaiting_approval","attempt":0,"message":"The call waits for someone to approve it.","at":"2026-12-29T16:38:07.242872Z","preview":"close {\\"account\\": \\"running-wire\\", \\"pin\\": \\"[redacted]\\"}","autonomy":"confirm","expires_at":"2027-01-05T16:38:07.242848Z"}'),
	('A@_WL\303\303`\220hv!\036\033\2760', 4951558155679109827, 'confirm', false, '{"v":1,"id":"in-folder:2.1","toolset":"bank","tenant":"acme","tool":"close","key":"account:in-folder","kind":"awaiting_approval","attempt":0,"message":"The call waits for someone to approve it.","at":"2026-12-29T16:38:08.272094Z","preview":"close {\\"account\\": \\"in-folder\\", \\"pin\\": \\"[redacted]\\"}","autonomy":"confirm","expires_at":"2027-01-05T16:38:08.272073Z"}');

INSERT INTO released.buckets VALUES
	(-8744380973723416915, 'limit audits', 1798648686.4054341, 0, 0, 0, 0);

INSERT INTO released.calls VALUES
	(24576, 24577, 3158645778293266614, NULL, NULL, -363732601392806021, '2026-12-29 16:38:06.105825+00', '2026-12-29 16:38:06.105825+00', NULL, NULL, '2026-12-29 16:38:06.135996+00', NULL, 1, 1, 0, 1, 0, 0, false, false, false, false, false, '\361\375\261\252\203;\273\347\021TDk\203\364\226P', 'bank', 'done', 'deposit', 'transactional', NULL, 'yes', 'done-deposit', 'acme', 'ann', 'account:done', NULL, NULL, '{"v":1,"id":"done-deposit","tool":"deposit","arguments":{"account":"done"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"done-deposit"},"reply":{"partition":11,"token":"45281d11606daf29-0"}}', NULL, '{"v":1,"id":"done-deposit","toolset":"bank","tenant":"acme","tool":"deposit","key":"account:done","revision":0,"status":"ok","applied":"yes","error":null,"attempts":1,"finished_at":"2026-12-29T16:38:06.112152Z","output_omitted":false,"output":{"changed":"done"}}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(32768, 36864, 3158645778293266614, NULL, NULL, 3005023308266817814, '2026-12-29 16:38:06.176644+00', '2026-12-29 16:38:06.179881+00', NULL, NULL, '2026-12-29 16:38:06.204922+00', NULL, 1, 1, 0, 1, 0, 0, false, false, false, false, false, '$\2678\177\2527\255\021\262\345\366u\203z\277}', 'bank', 'done', 'charge', 'idempotent', NULL, 'yes', 'done-charge', 'acme', 'ann', 'account:done', NULL, NULL, '{"v":1,"id":"done-charge","tool":"charge","arguments":{"account":"done"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"done-charge"},"reply":{"partition":11,"token":"45281d11606daf29-1"}}', NULL, '{"v":1,"id":"done-charge","toolset":"bank","tenant":"acme","tool":"charge","key":"account:done","revision":0,"status":"ok","applied":"yes","error":null,"attempts":1,"finished_at":"2026-12-29T16:38:06.200366Z","output_omitted":false,"output":{"changed":"done"}}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(40960, 40961, 3158645778293266614, NULL, NULL, -3654449379449058516, '2026-12-29 16:38:06.235793+00', '2026-12-29 16:38:06.235793+00', NULL, NULL, '2026-12-29 16:38:06.240199+00', NULL, 1, 1, 0, 1, 0, 0, false, false, false, false, false, '\325\020)\351\024@1\301\316#x>\237;\322i', 'bank', 'done', 'wire', 'at_most_once', NULL, 'yes', 'done-wire', 'acme', 'ann', 'account:done', NULL, NULL, '{"v":1,"id":"done-wire","tool":"wire","arguments":{"account":"done"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"done-wire"},"reply":{"partition":11,"token":"45281d11606daf29-2"}}', NULL, '{"v":1,"id":"done-wire","toolset":"bank","tenant":"acme","tool":"wire","key":"account:done","revision":0,"status":"ok","applied":"yes","error":null,"attempts":1,"finished_at":"2026-12-29T16:38:06.238494Z","output_omitted":false,"output":{"changed":"done"}}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(40962, 40963, 3158645778293266614, NULL, NULL, -1630159749622686564, '2026-12-29 16:38:06.296274+00', '2026-12-29 16:38:06.296274+00', NULL, NULL, '2026-12-29 16:38:06.302888+00', NULL, 1, 1, 0, 1, 0, 0, false, false, false, false, false, '\347,\232V\2666\233\025\213\233\027P\277\340H\353', 'bank', 'done', 'greet', 'at_most_once', NULL, 'yes', 'done-greet', 'acme', 'ann', 'account:done', NULL, NULL, '{"v":1,"id":"done-greet","tool":"greet","arguments":{"account":"done"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"done-greet"},"reply":{"partition":11,"token":"45281d11606daf29-3"}}', NULL, '{"v":1,"id":"done-greet","toolset":"bank","tenant":"acme","tool":"greet","key":"account:done","revision":0,"status":"ok","applied":"yes","error":null,"attempts":1,"finished_at":"2026-12-29T16:38:06.302414Z","output_omitted":false,"output":{"changed":"done"}}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(53250, 53251, 3158645778293266614, NULL, NULL, -7450565422884865604, '2026-12-29 16:38:06.494794+00', '2026-12-29 16:38:06.494794+00', NULL, NULL, '2026-12-29 16:38:06.497312+00', NULL, 0, 1, 0, 1, 0, 0, false, false, false, false, false, '\203\310t\323>\213\352\255\001\304\263\222\372v%K', 'bank', 'done', 'wire', 'at_most_once', 'frozen', 'no', 'refused', 'acme', 'ann', 'account:refused', NULL, NULL, '{"v":1,"id":"refused","tool":"wire","arguments":{"account":"refused","trouble":"refuse"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"refused"},"reply":{"partition":11,"token":"45281d11606daf29-6"}}', NULL, '{"v":1,"id":"refused","toolset":"bank","tenant":"acme","tool":"wire","key":"account:refused","revision":0,"status":"error","applied":"no","error":{"code":"frozen","source":"tool","retryable":false,"details":{"account":"refused"},"message":"The account is frozen."},"attempts":1,"finished_at":"2026-12-29T16:38:06.496705Z","output_omitted":false,"output":null}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(40964, 45056, 3158645778293266614, NULL, NULL, -5710195355720041025, '2026-12-29 16:38:06.357824+00', '2026-12-29 16:38:06.359589+00', NULL, NULL, '2026-12-29 16:38:06.398817+00', NULL, 1, 1, 0, 1, 0, 0, false, false, false, false, false, '\236?\\\334\334j\235\211\373\324\321\0306\206\027\311', 'bank', 'done', 'audit', 'at_most_once', NULL, 'yes', 'done-audit', 'acme', 'ann', 'account:done', NULL, NULL, '{"v":1,"id":"done-audit","tool":"audit","arguments":{"account":"done"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"done-audit"},"reply":{"partition":11,"token":"45281d11606daf29-4"}}', NULL, '{"v":1,"id":"done-audit","toolset":"bank","tenant":"acme","tool":"audit","key":"account:done","revision":0,"status":"ok","applied":"yes","error":null,"attempts":1,"finished_at":"2026-12-29T16:38:06.398145Z","output_omitted":false,"output":{"changed":"done"}}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(53248, 53249, 3158645778293266614, NULL, NULL, NULL, '2026-12-29 16:38:06.418978+00', '2026-12-29 16:38:06.418978+00', NULL, NULL, '2026-12-29 16:38:06.425126+00', NULL, 1, 1, 0, 1, 0, 0, false, false, false, false, false, '\036K\226\313\012\245X\342\274?-6T\375\233\374', 'bank', 'done', 'balance', 'read', NULL, NULL, 'done-balance', 'acme', 'ann', 'account:done', NULL, NULL, '{"v":1,"id":"done-balance","tool":"balance","arguments":{"account":"done"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"done-balance"},"reply":{"partition":11,"token":"45281d11606daf29-5"}}', NULL, '{"v":1,"id":"done-balance","toolset":"bank","tenant":"acme","tool":"balance","key":"account:done","revision":0,"status":"ok","applied":null,"error":null,"attempts":1,"finished_at":"2026-12-29T16:38:06.422707Z","output_omitted":false,"output":5}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(53252, 53253, 3158645778293266614, NULL, NULL, -886130494508495272, '2026-12-29 16:38:06.554888+00', '2026-12-29 16:38:06.554888+00', NULL, NULL, '2026-12-29 16:38:06.639645+00', NULL, 0, 1, 0, 0, 0, 0, false, false, true, false, false, 'b\326\3023\0006}\022i\234\371\237\252\316S<', 'bank', 'done', 'close', 'at_most_once', 'denied', 'no', 'denied', 'acme', 'ann', 'account:denied', NULL, NULL, '{"v":1,"id":"denied","tool":"close","arguments":{"account":"denied"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"denied"},"reply":{"partition":11,"token":"45281d11606daf29-7"}}', NULL, '{"v":1,"id":"denied","toolset":"bank","tenant":"acme","tool":"close","key":"account:denied","revision":0,"status":"error","applied":"no","error":{"code":"denied","source":"toolrail","retryable":false,"details":null,"message":"The call was denied, and was not run. Not today."},"attempts":0,"finished_at":"2026-12-29T16:38:06.630362Z","output_omitted":false,"output":null}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(61440, 61441, 3158645778293266614, NULL, NULL, 1092918257604911566, '2026-12-29 16:38:06.649535+00', '2026-12-29 16:38:06.649535+00', NULL, NULL, '2026-12-29 16:38:06.654408+00', NULL, 1, 1, 0, 1, 0, 0, false, false, false, false, false, 'Nh\000\365qbZ\331a\024\260Wk\202\230h', 'bank', 'done', 'greet', 'at_most_once', NULL, 'yes', 'greeted', 'acme', 'ann', 'account:greeted', NULL, NULL, '{"v":1,"id":"greeted","tool":"greet","arguments":{"account":"greeted"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"greeted"},"reply":{"partition":11,"token":"45281d11606daf29-8"}}', NULL, '{"v":1,"id":"greeted","toolset":"bank","tenant":"acme","tool":"greet","key":"account:greeted","revision":0,"status":"ok","applied":"yes","error":null,"attempts":1,"finished_at":"2026-12-29T16:38:06.653882Z","output_omitted":false,"output":{"changed":"greeted"}}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(110592, 110593, 3158645778293266614, NULL, NULL, -1145139473024581392, '2026-12-29 16:38:07.425378+00', '2026-12-29 16:38:07.425378+00', NULL, NULL, NULL, NULL, 1, 1, 0, 1, 0, 0, false, false, false, false, false, '?\344\025''\001\331Z~\344\201\225\232"\335A\231', 'bank', 'running', 'deposit', 'transactional', NULL, NULL, 'running-deposit', 'acme', 'ann', 'account:running-deposit', NULL, NULL, '{"v":1,"id":"running-deposit","tool":"deposit","arguments":{"account":"running-deposit","trouble":"hang"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"running-deposit"},"reply":{"partition":11,"token":"45281d11606daf29-19"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(110594, 0, 3158645778293266614, NULL, NULL, -2123150307889701143, '2026-12-29 16:38:07.488871+00', NULL, NULL, NULL, NULL, NULL, 1, 1, 0, 0, 0, 0, false, false, false, false, false, '\036\312\360\240\311\222\032\003\357\352<\015\314\000\322''', 'bank', 'waiting', 'wire', 'at_most_once', NULL, NULL, 'behind-deposit', 'acme', 'ann', 'account:running-deposit', NULL, NULL, '{"v":1,"id":"behind-deposit","tool":"wire","arguments":{"account":"running-deposit"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"behind-deposit"},"reply":{"partition":11,"token":"45281d11606daf29-20"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(61442, 61443, 3158645778293266614, NULL, NULL, -8972697988686467872, '2026-12-29 16:38:06.711783+00', '2026-12-29 16:38:06.711783+00', NULL, NULL, '2026-12-29 16:38:06.719158+00', NULL, 0, 1, 0, 1, 1, 0, false, false, false, false, false, '\277\231\263\330\232\037\245\035\335\035\347\351\221\266rw', 'bank', 'dead', 'deposit', 'transactional', 'retries_exhausted', 'no', 'dead-deposit', 'acme', 'ann', 'account:dead-deposit', NULL, NULL, '{"v":1,"id":"dead-deposit","tool":"deposit","arguments":{"account":"dead-deposit","trouble":"crash"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"dead-deposit"},"reply":{"partition":11,"token":"45281d11606daf29-9"}}', NULL, '{"v":1,"id":"dead-deposit","toolset":"bank","tenant":"acme","tool":"deposit","key":"account:dead-deposit","revision":0,"status":"dead","applied":"no","error":{"code":"retries_exhausted","source":"toolrail","retryable":true,"details":null,"message":"Gave up after 1 attempt. The last said: The tool failed (RuntimeError). It may work later."},"attempts":1,"finished_at":"2026-12-29T16:38:06.718449Z","output_omitted":false,"output":null}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(94208, 0, 3158645778293266614, NULL, NULL, NULL, '2026-12-29 16:38:07.115762+00', NULL, NULL, NULL, '2026-12-29 16:38:07.115762+00', NULL, 0, 1, 0, 0, 0, 0, false, false, false, false, false, '\306]\334[i7\376\037bs\034\350\370_db', 'bank', 'dead', '', NULL, 'malformed', 'no', 'record-0-6-1798562287109', NULL, NULL, NULL, NULL, NULL, 'not JSON', NULL, '{"v":1,"id":"record-0-6-1798562287109","toolset":"bank","tenant":null,"tool":"","key":null,"revision":0,"status":"dead","applied":"no","error":{"code":"malformed","source":"toolrail","retryable":false,"details":null,"message":"The record is not UTF-8 JSON: Expecting value: line 1 column 1 (char 0). Nothing was run. Mend it, and send it under a new id."},"attempts":0,"finished_at":"2026-12-29T16:38:07.116750Z","output_omitted":false,"output":null}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(65536, 69632, 3158645778293266614, NULL, NULL, -7572157983069636058, '2026-12-29 16:38:06.792713+00', '2026-12-29 16:38:06.795625+00', NULL, NULL, '2026-12-29 16:38:06.80213+00', NULL, 1, 1, 0, 1, 1, 0, true, false, false, false, false, '?8v\204\2768>G\247;\345.\035s\260\351', 'bank', 'dead', 'charge', 'idempotent', 'retries_exhausted', 'unknown', 'dead-charge', 'acme', 'ann', 'account:dead-charge', NULL, NULL, '{"v":1,"id":"dead-charge","tool":"charge","arguments":{"account":"dead-charge","trouble":"crash"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"dead-charge"},"reply":{"partition":11,"token":"45281d11606daf29-10"}}', NULL, '{"v":1,"id":"dead-charge","toolset":"bank","tenant":"acme","tool":"charge","key":"account:dead-charge","revision":0,"status":"dead","applied":"unknown","error":{"code":"retries_exhausted","source":"toolrail","retryable":false,"details":null,"message":"Gave up after 1 attempt. The last said: The tool failed (RuntimeError). It may or may not have taken effect. Do not send it again: a person must check."},"attempts":1,"finished_at":"2026-12-29T16:38:06.801742Z","output_omitted":false,"output":null}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(73728, 73729, 3158645778293266614, NULL, NULL, -4414506171930365232, '2026-12-29 16:38:06.85658+00', '2026-12-29 16:38:06.85658+00', NULL, NULL, '2026-12-29 16:38:06.864565+00', NULL, 0, 1, 0, 1, 0, 0, true, false, false, false, false, 'D\337\212\344QJL>\264\357<\255\230\321\347K', 'bank', 'dead', 'wire', 'at_most_once', 'outcome_unknown', 'unknown', 'dead-wire', 'acme', 'ann', 'account:dead-wire', NULL, NULL, '{"v":1,"id":"dead-wire","tool":"wire","arguments":{"account":"dead-wire","trouble":"crash"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"dead-wire"},"reply":{"partition":11,"token":"45281d11606daf29-11"}}', NULL, '{"v":1,"id":"dead-wire","toolset":"bank","tenant":"acme","tool":"wire","key":"account:dead-wire","revision":0,"status":"dead","applied":"unknown","error":{"code":"outcome_unknown","source":"toolrail","retryable":false,"details":null,"message":"The tool failed (RuntimeError). It may or may not have taken effect. Do not send it again: a person must check."},"attempts":1,"finished_at":"2026-12-29T16:38:06.864215Z","output_omitted":false,"output":null}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(86016, 86017, 3158645778293266614, NULL, NULL, -6225237457004643920, '2026-12-29 16:38:06.982125+00', '2026-12-29 16:38:06.982125+00', NULL, NULL, '2026-12-29 16:38:06.986274+00', NULL, 0, 1, 0, 1, 1, 0, false, false, false, false, false, '\302\015\352M\207kMP\327@\027\017=\363.\301', 'bank', 'held', 'settle', 'at_most_once', 'retries_exhausted', 'no', 'held', 'acme', 'ann', 'account:held', NULL, NULL, '{"v":1,"id":"held","tool":"settle","arguments":{"account":"held","trouble":"down"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"held"},"reply":{"partition":11,"token":"45281d11606daf29-13"}}', NULL, '{"v":1,"id":"held","toolset":"bank","tenant":"acme","tool":"settle","key":"account:held","revision":0,"status":"dead","applied":"no","error":{"code":"retries_exhausted","source":"toolrail","retryable":true,"details":null,"message":"Gave up after 1 attempt. The last said: The provider is down. It may work later."},"attempts":1,"finished_at":"2026-12-29T16:38:06.985583Z","output_omitted":false,"output":null}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(90112, 0, 3158645778293266614, NULL, NULL, 5183339178496505900, '2026-12-29 16:38:07.042868+00', NULL, NULL, NULL, NULL, NULL, 0, 1, 0, 0, 0, 0, false, false, false, false, false, '\266{g\343\002 \246%TZ\220\230\354K\251\307', 'bank', 'waiting', 'wire', 'at_most_once', NULL, NULL, 'behind-held', 'acme', 'ann', 'account:held', NULL, NULL, '{"v":1,"id":"behind-held","tool":"wire","arguments":{"account":"held"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"behind-held"},"reply":{"partition":11,"token":"45281d11606daf29-14"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(98304, 98305, 3158645778293266614, NULL, NULL, 8008960144776243267, '2026-12-29 16:38:07.174447+00', '2026-12-29 16:38:07.174447+00', '2027-01-05 16:38:07.183208+00', '2026-12-30 16:38:07.168776+00', NULL, NULL, 0, 1, 0, 0, 0, 0, false, false, false, false, false, '\001\267\277\354_\270\305\310\303J^\347+Qm\025', 'bank', 'awaiting', 'close', 'at_most_once', NULL, NULL, 'awaiting', 'acme', 'ann', 'account:awaiting', NULL, NULL, '{"v":1,"id":"awaiting","tool":"close","arguments":{"account":"awaiting","pin":"x4711"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"deadline":"2026-12-30T16:38:07.168776Z","metadata":{"ticket":"awaiting"},"reply":{"partition":11,"token":"45281d11606daf29-15"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(106496, 106497, 3158645778293266614, NULL, NULL, NULL, '2026-12-29 16:38:07.300758+00', '2026-12-29 16:38:07.300758+00', NULL, NULL, NULL, NULL, 1, 1, 0, 1, 0, 0, false, false, false, false, false, '\247\235\303t\350\370Uv|\203\352\313\302${\016', 'bank', 'running', 'balance', 'read', NULL, NULL, 'running-balance', 'acme', 'ann', 'account:running-balance', NULL, NULL, '{"v":1,"id":"running-balance","tool":"balance","arguments":{"account":"running-balance","trouble":"hang"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"running-balance"},"reply":{"partition":11,"token":"45281d11606daf29-17"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(106498, 0, 3158645778293266614, NULL, NULL, 3801856277401465574, '2026-12-29 16:38:07.364708+00', NULL, NULL, NULL, NULL, NULL, 1, 1, 0, 0, 0, 0, false, false, false, false, false, '\244\353\204\247J3\017B\273''\216V\030`V\213', 'bank', 'waiting', 'wire', 'at_most_once', NULL, NULL, 'behind-balance', 'acme', 'ann', 'account:running-balance', NULL, NULL, '{"v":1,"id":"behind-balance","tool":"wire","arguments":{"account":"running-balance"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"behind-balance"},"reply":{"partition":11,"token":"45281d11606daf29-18"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(81920, 81921, 3158645778293266614, 81920, '2026-12-29 16:38:06.92665+00', -5621322283610913329, '2026-12-29 16:38:06.921713+00', '2026-12-29 16:38:06.921713+00', NULL, NULL, NULL, NULL, 1, 0, 1, 1, 0, 0, false, false, false, false, false, ':tp\340\014\0070\352]\242\024~\212\017T\336', 'bank', 'incoming', 'deposit', 'transactional', NULL, NULL, 'incoming', 'acme', 'ann', 'account:incoming', NULL, NULL, '{"v":1,"id":"incoming","tool":"deposit","arguments":{"account":"incoming","trouble":"down"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"incoming"},"reply":{"partition":11,"token":"45281d11606daf29-12"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(110595, 114688, 3158645778293266614, NULL, NULL, 6209254459540934154, '2026-12-29 16:38:07.551072+00', '2026-12-29 16:38:07.552445+00', NULL, NULL, NULL, NULL, 0, 1, 0, 1, 0, 0, false, false, false, false, false, '\011\222\351\262\3767\232r\322\321\307@\323Dc\263', 'bank', 'running', 'charge', 'idempotent', NULL, NULL, 'running-charge', 'acme', 'ann', 'account:running-charge', NULL, NULL, '{"v":1,"id":"running-charge","tool":"charge","arguments":{"account":"running-charge","trouble":"hang"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"running-charge"},"reply":{"partition":11,"token":"45281d11606daf29-21"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(114689, 0, 3158645778293266614, NULL, NULL, 5362344930800544785, '2026-12-29 16:38:07.617476+00', NULL, NULL, NULL, NULL, NULL, 0, 1, 0, 0, 0, 0, false, false, false, false, false, 'A''I\026\2755=Qgm"\224\313\003#w', 'bank', 'waiting', 'wire', 'at_most_once', NULL, NULL, 'behind-charge', 'acme', 'ann', 'account:running-charge', NULL, NULL, '{"v":1,"id":"behind-charge","tool":"wire","arguments":{"account":"running-charge"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"behind-charge"},"reply":{"partition":11,"token":"45281d11606daf29-22"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(118784, 118785, 3158645778293266614, NULL, NULL, -1794107905313020212, '2026-12-29 16:38:07.67827+00', '2026-12-29 16:38:07.67827+00', NULL, NULL, NULL, NULL, 1, 1, 0, 1, 0, 0, false, false, false, false, false, '\306\035\216R\301]\227\361\304I\224>\207\257u\335', 'bank', 'running', 'wire', 'at_most_once', NULL, NULL, 'running-wire', 'acme', 'ann', 'account:running-wire', NULL, NULL, '{"v":1,"id":"running-wire","tool":"wire","arguments":{"account":"running-wire","trouble":"hang"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"running-wire"},"reply":{"partition":11,"token":"45281d11606daf29-23"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(118786, 0, 3158645778293266614, NULL, NULL, 6551998725816319953, '2026-12-29 16:38:07.735288+00', NULL, NULL, NULL, NULL, NULL, 1, 1, 0, 0, 0, 0, false, false, false, false, false, '\271Fz\273(;\\\310\334\370\331\032DN\010\227', 'bank', 'waiting', 'wire', 'at_most_once', NULL, NULL, 'behind-wire', 'acme', 'ann', 'account:running-wire', NULL, NULL, '{"v":1,"id":"behind-wire","tool":"wire","arguments":{"account":"running-wire"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"behind-wire"},"reply":{"partition":11,"token":"45281d11606daf29-24"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(126976, 102401, 3158645778293266614, NULL, NULL, -7120422661935136524, '2026-12-29 16:38:07.23717+00', '2026-12-29 16:38:07.23717+00', NULL, NULL, NULL, NULL, 1, 1, 0, 0, 0, 0, false, false, false, false, false, '&\207\370n\326x \341^\204\257O\240\213\325\373', 'bank', 'waiting', 'close', 'at_most_once', NULL, NULL, 'approved', 'acme', 'ann', 'account:running-wire', NULL, NULL, '{"v":1,"id":"approved","tool":"close","arguments":{"account":"running-wire"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"approved"},"reply":{"partition":11,"token":"45281d11606daf29-16"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(126977, 126978, 3158645778293266614, NULL, NULL, -3916271348841605252, '2026-12-29 16:38:07.91763+00', '2026-12-29 16:38:07.91763+00', '2026-12-29 17:38:07.921555+00', NULL, NULL, NULL, 0, 1, 0, 1, 1, 0, false, false, false, false, false, '\035\301K\213\333\363\364\224\221\222\206a\216\243|:', 'bank', 'waiting', 'wire', 'at_most_once', NULL, NULL, 'backing-off', 'acme', 'ann', 'account:backing-off', NULL, NULL, '{"v":1,"id":"backing-off","tool":"wire","arguments":{"account":"backing-off","trouble":"down"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"backing-off"},"reply":{"partition":11,"token":"45281d11606daf29-25"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(139264, 0, 3158645778293266614, NULL, NULL, -6322952657472524733, '2026-12-29 16:38:07.977926+00', NULL, NULL, NULL, NULL, NULL, 0, 1, 0, 0, 0, 0, false, false, false, false, false, '{P\215\254\347tI\272x)pzX5\374\215', 'bank', 'waiting', 'audit', 'at_most_once', NULL, NULL, 'limited', 'acme', 'ann', 'account:limited', NULL, NULL, '{"v":1,"id":"limited","tool":"audit","arguments":{"account":"limited"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"limited"},"reply":{"partition":11,"token":"45281d11606daf29-26"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(155648, 0, 3158645778293266614, NULL, NULL, 3492018706720369885, '2026-12-29 16:38:08.042585+00', NULL, NULL, NULL, NULL, NULL, 0, 1, 0, 0, 0, 0, false, true, false, false, false, '\247\251\334[\317q\363r\361\013zh\350\316}\217', 'bank', 'waiting', 'rename', 'at_most_once', NULL, NULL, 'paused', 'acme', 'ann', 'account:paused', NULL, NULL, '{"v":1,"id":"paused","tool":"rename","arguments":{"account":"paused"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"paused"},"reply":{"partition":11,"token":"45281d11606daf29-27"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(192512, 192513, 3158645778293266614, NULL, NULL, -5588319619575638631, '2026-12-29 16:38:08.229383+00', '2026-12-29 16:38:08.229383+00', NULL, NULL, '2026-12-29 16:38:08.235756+00', NULL, 1, 1, 0, 1, 0, 0, false, false, false, false, false, '\325 \3374\037\377]\033pqck\233\222\274\223', 'bank', 'done', 'wire', 'at_most_once', NULL, 'yes', 'in-folder:1.1', 'acme', 'ann', 'account:in-folder', 'in-folder', NULL, '{"v":1,"id":"in-folder:1.1","tool":"wire","arguments":{"account":"in-folder"},"tool_version":1,"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"run_id":"in-folder","metadata":{},"reply":{"partition":11,"token":"45281d11606daf29-29"}}', NULL, '{"v":1,"id":"in-folder:1.1","toolset":"bank","tenant":"acme","tool":"wire","key":"account:in-folder","revision":0,"status":"ok","applied":"yes","error":null,"attempts":1,"finished_at":"2026-12-29T16:38:08.234928Z","output_omitted":false,"output":{"changed":"in-folder"}}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(167936, 0, 3158645778293266614, NULL, NULL, -6397843671875268412, '2026-12-29 16:38:08.105013+00', NULL, NULL, NULL, '2026-12-29 16:38:10.478236+00', NULL, 1, 1, 0, 0, 0, 0, false, false, true, false, false, '\213G\004^\267\270\374\224\344\261\333\205\220qv\376', 'bank', 'done', 'rename', 'at_most_once', 'cancelled', 'no', 'cancelled', 'acme', 'ann', 'account:cancelled', NULL, NULL, '{"v":1,"id":"cancelled","tool":"rename","arguments":{"account":"cancelled"},"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"metadata":{"ticket":"cancelled"},"reply":{"partition":11,"token":"45281d11606daf29-28"}}', NULL, '{"v":1,"id":"cancelled","toolset":"bank","tenant":"acme","tool":"rename","key":"account:cancelled","revision":0,"status":"error","applied":"no","error":{"code":"cancelled","source":"toolrail","retryable":false,"details":null,"message":"An operator cancelled the call."},"attempts":0,"finished_at":"2026-12-29T16:38:10.477679Z","output_omitted":false,"output":null}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(204800, 204801, 3158645778293266614, NULL, NULL, 4951558155679109827, '2026-12-29 16:38:08.267219+00', '2026-12-29 16:38:08.267219+00', '2027-01-05 16:38:08.271759+00', NULL, NULL, NULL, 1, 1, 0, 0, 0, 0, false, false, false, false, false, 'A@_WL\303\303`\220hv!\036\033\2760', 'bank', 'awaiting', 'close', 'at_most_once', NULL, NULL, 'in-folder:2.1', 'acme', 'ann', 'account:in-folder', 'in-folder', NULL, '{"v":1,"id":"in-folder:2.1","tool":"close","arguments":{"account":"in-folder"},"tool_version":1,"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"run_id":"in-folder","metadata":{},"reply":{"partition":11,"token":"45281d11606daf29-30"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(233472, 233473, 3158645778293266614, NULL, NULL, 7740534683425528284, '2026-12-29 16:38:08.417099+00', '2026-12-29 16:38:08.417099+00', NULL, NULL, '2026-12-29 16:38:08.421524+00', NULL, 1, 1, 0, 1, 0, 0, false, false, false, false, false, '\001*\254;c^Dl\232\243 /\265%kN', 'bank', 'done', 'wire', 'at_most_once', NULL, 'yes', 'in-postgres:1.1', 'acme', 'ann', 'account:in-postgres', 'in-postgres', NULL, '{"v":1,"id":"in-postgres:1.1","tool":"wire","arguments":{"account":"in-postgres"},"tool_version":1,"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"run_id":"in-postgres","metadata":{},"reply":{"partition":11,"token":"45281d11606daf29-31"}}', NULL, '{"v":1,"id":"in-postgres:1.1","toolset":"bank","tenant":"acme","tool":"wire","key":"account:in-postgres","revision":0,"status":"ok","applied":"yes","error":null,"attempts":1,"finished_at":"2026-12-29T16:38:08.420893Z","output_omitted":false,"output":{"changed":"in-postgres"}}', NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT),
	(241664, 0, 3158645778293266614, NULL, NULL, -5332627523598059553, '2026-12-29 16:38:08.437332+00', NULL, NULL, NULL, NULL, NULL, 1, 1, 0, 0, 0, 0, false, false, false, false, false, '\336\351\210\234\326\011u\352lP\013\005\211Q\306\331', 'bank', 'waiting', 'rename', 'at_most_once', NULL, NULL, 'in-postgres:2.1', 'acme', 'ann', 'account:in-postgres', 'in-postgres', NULL, '{"v":1,"id":"in-postgres:2.1","tool":"rename","arguments":{"account":"in-postgres"},"tool_version":1,"principal":{"id":"ann","tenant":"acme","roles":["clerk"],"attributes":{}},"run_id":"in-postgres","metadata":{},"reply":{"partition":11,"token":"45281d11606daf29-32"}}', NULL, NULL, NULL, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT);

INSERT INTO released.events OVERRIDING SYSTEM VALUE VALUES
	('b\326\3023\0006}\022i\234\371\237\252\316S<', 1, '2026-12-29 16:38:06.558916+00', 0, 0, 'checked', 'autonomy confirm', NULL),
	('b\326\3023\0006}\022i\234\371\237\252\316S<', 2, '2026-12-29 16:38:06.558916+00', 0, 0, 'awaiting_approval', 'confirm: close {"account": "denied", "pin": "[redacted]"}', NULL),
	('b\326\3023\0006}\022i\234\371\237\252\316S<', 3, '2026-12-29 16:38:06.612308+00', 0, 0, 'denied', 'Not today.', 'olga'),
	('\277\231\263\330\232\037\245\035\335\035\347\351\221\266rw', 4, '2026-12-29 16:38:06.717803+00', 0, 1, 'failed', 'Traceback (most recent call last):\012  File "attempt.py", line 72, in call\012    output = await self._await(lambda: self.tool.invoke(ctx, arguments))\012             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\012  File "attempt.py", line 140, in _await\012    return await result if inspect.isawaitable(result) else result\012           ^^^^^^^^^^^^\012  File "toolset.py", line 62, in deposit\012    return await change(ctx, account, trouble)\012           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\012  File "toolset.py", line 48, in change\012    await suffer(trouble, "hang", "crash")\012  File "toolset.py", line 35, in suffer\012    raise RuntimeError("The line went dead.")\012RuntimeError: The line went dead.\012', NULL),
	('?8v\204\2768>G\247;\345.\035s\260\351', 5, '2026-12-29 16:38:06.801217+00', 0, 1, 'failed', 'Traceback (most recent call last):\012  File "attempt.py", line 72, in call\012    output = await self._await(lambda: self.tool.invoke(ctx, arguments))\012             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\012  File "attempt.py", line 140, in _await\012    return await result if inspect.isawaitable(result) else result\012           ^^^^^^^^^^^^\012  File "toolset.py", line 70, in charge\012    return await change(ctx, account, trouble, ctx.idempotency_key)\012           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\012  File "toolset.py", line 48, in change\012    await suffer(trouble, "hang", "crash")\012  File "toolset.py", line 35, in suffer\012    raise RuntimeError("The line went dead.")\012RuntimeError: The line went dead.\012', NULL),
	('D\337\212\344QJL>\264\357<\255\230\321\347K', 6, '2026-12-29 16:38:06.863661+00', 0, 1, 'failed', 'Traceback (most recent call last):\012  File "attempt.py", line 72, in call\012    output = await self._await(lambda: self.tool.invoke(ctx, arguments))\012             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\012  File "attempt.py", line 140, in _await\012    return await result if inspect.isawaitable(result) else result\012           ^^^^^^^^^^^^\012  File "toolset.py", line 76, in wire\012    return await change(ctx, account, trouble)\012           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\012  File "toolset.py", line 48, in change\012    await suffer(trouble, "hang", "crash")\012  File "toolset.py", line 35, in suffer\012    raise RuntimeError("The line went dead.")\012RuntimeError: The line went dead.\012', NULL),
	(':tp\340\014\0070\352]\242\024~\212\017T\336', 7, '2026-12-29 16:38:06.925842+00', 0, 1, 'try_again', 'Traceback (most recent call last):\012  File "attempt.py", line 72, in call\012    output = await self._await(lambda: self.tool.invoke(ctx, arguments))\012             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\012  File "attempt.py", line 140, in _await\012    return await result if inspect.isawaitable(result) else result\012           ^^^^^^^^^^^^\012  File "toolset.py", line 62, in deposit\012    return await change(ctx, account, trouble)\012           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\012  File "toolset.py", line 42, in change\012    await suffer(trouble, "down")\012  File "toolset.py", line 36, in suffer\012    raise TryAgain("The provider is down.", after=3600)\012toolrail.tools.errors.TryAgain: The provider is down.\012', NULL),
	('\302\015\352M\207kMP\327@\027\017=\363.\301', 8, '2026-12-29 16:38:06.984985+00', 0, 1, 'try_again', 'Traceback (most recent call last):\012  File "attempt.py", line 72, in call\012    output = await self._await(lambda: self.tool.invoke(ctx, arguments))\012             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\012  File "attempt.py", line 140, in _await\012    return await result if inspect.isawaitable(result) else result\012           ^^^^^^^^^^^^\012  File "toolset.py", line 82, in settle\012    return await change(ctx, account, trouble)\012           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\012  File "toolset.py", line 42, in change\012    await suffer(trouble, "down")\012  File "toolset.py", line 36, in suffer\012    raise TryAgain("The provider is down.", after=3600)\012toolrail.tools.errors.TryAgain: The provider is down.\012', NULL),
	('\001\267\277\354_\270\305\310\303J^\347+Qm\025', 9, '2026-12-29 16:38:07.178481+00', 0, 0, 'checked', 'autonomy confirm', NULL),
	('\001\267\277\354_\270\305\310\303J^\347+Qm\025', 10, '2026-12-29 16:38:07.178481+00', 0, 0, 'awaiting_approval', 'confirm: close {"account": "awaiting", "pin": "[redacted]"}', NULL),
	('&\207\370n\326x \341^\204\257O\240\213\325\373', 11, '2026-12-29 16:38:07.241343+00', 0, 0, 'checked', 'autonomy confirm', NULL),
	('&\207\370n\326x \341^\204\257O\240\213\325\373', 12, '2026-12-29 16:38:07.241343+00', 0, 0, 'awaiting_approval', 'confirm: close {"account": "running-wire", "pin": "[redacted]"}', NULL),
	('&\207\370n\326x \341^\204\257O\240\213\325\373', 13, '2026-12-29 16:38:07.795414+00', 0, 0, 'approved', '', 'olga'),
	('\035\301K\213\333\363\364\224\221\222\206a\216\243|:', 14, '2026-12-29 16:38:07.920479+00', 0, 1, 'try_again', 'Traceback (most recent call last):\012  File "attempt.py", line 72, in call\012    output = await self._await(lambda: self.tool.invoke(ctx, arguments))\012             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\012  File "attempt.py", line 140, in _await\012    return await result if inspect.isawaitable(result) else result\012           ^^^^^^^^^^^^\012  File "toolset.py", line 76, in wire\012    return await change(ctx, account, trouble)\012           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\012  File "toolset.py", line 42, in change\012    await suffer(trouble, "down")\012  File "toolset.py", line 36, in suffer\012    raise TryAgain("The provider is down.", after=3600)\012toolrail.tools.errors.TryAgain: The provider is down.\012', NULL),
	('A@_WL\303\303`\220hv!\036\033\2760', 15, '2026-12-29 16:38:08.270996+00', 0, 0, 'checked', 'autonomy confirm', NULL),
	('A@_WL\303\303`\220hv!\036\033\2760', 16, '2026-12-29 16:38:08.270996+00', 0, 0, 'awaiting_approval', 'confirm: close {"account": "in-folder", "pin": "[redacted]"}', NULL),
	(':tp\340\014\0070\352]\242\024~\212\017T\336', 17, '2026-12-29 16:38:10.467057+00', 1, 1, 'replayed', '', 'olga'),
	('\213G\004^\267\270\374\224\344\261\333\205\220qv\376', 18, '2026-12-29 16:38:10.475563+00', 0, 0, 'cancelled', '', 'olga');

INSERT INTO released.keys VALUES
	('f2863dc4b47f', '\011n\326i\227\310 ]\313\213\364\347z\\\245\232Z\032\036o\345\264Y"\266TU=\325\202\032\341', '{submit}', 'ann', 'acme', false, NULL, '2026-12-29 16:38:12.844487+00', NULL);

INSERT INTO released.migrations VALUES
	(1, 1, '2026-12-29 16:38:04.991103+00');

INSERT INTO released.nudges VALUES
	('bank', 1, 'account:cancelled');

INSERT INTO released.outbox OVERRIDING SYSTEM VALUE VALUES
	(22, '2026-12-29 16:38:10.478634+00', '{released.results}', '{11}', '{cancelled}', '{"{\"v\":1,\"id\":\"cancelled\",\"toolset\":\"bank\",\"tenant\":\"acme\",\"tool\":\"rename\",\"key\":\"account:cancelled\",\"revision\":0,\"status\":\"error\",\"applied\":\"no\",\"error\":{\"code\":\"cancelled\",\"source\":\"toolrail\",\"retryable\":false,\"details\":null,\"message\":\"An operator cancelled the call.\"},\"attempts\":0,\"finished_at\":\"2026-12-29T16:38:10.477679Z\",\"output_omitted\":false,\"output\":null,\"run_id\":null,\"metadata\":{\"ticket\":\"cancelled\"},\"reply\":{\"topic\":null,\"partition\":11,\"token\":\"45281d11606daf29-28\"}}"}');

INSERT INTO released.partitions VALUES
	('bank', 0, 12288, 3158645778293266614, 14, 1798562288162, 0),
	('bank', 1, 16384, 3158645778293266614, 21, 1798562288433, 0);

INSERT INTO released.pauses VALUES
	('bank', 'rename', '2026-12-29 16:38:08.035092+00');

INSERT INTO released.permits VALUES
	(114688, -3480057462661084206, 3158645778293266614);

INSERT INTO released.senders VALUES
	('\247\251\334[\317q\363r\361\013zh\350\316}\217', DEFAULT, 'released.results', -1, '{"run_id":null,"metadata":{},"reply":null}');

INSERT INTO released.tools VALUES
	('balance', 1, 'bank', 'account:{account}', 'read', '{"name":"balance","version":1,"toolset":"bank","description":"Count an account''s changes.","input_schema":{"properties":{"account":{"type":"string"},"trouble":{"default":"","type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"read","sensitive":[],"on_dead":"continue","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0}', '{"limits": [], "breaker": null, "idempotency_window": null}'),
	('deposit', 1, 'bank', 'account:{account}', 'transactional', '{"name":"deposit","version":1,"toolset":"bank","description":"Pay in.","input_schema":{"properties":{"account":{"type":"string"},"trouble":{"default":"","type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"transactional","sensitive":[],"on_dead":"continue","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0}', '{"limits": [], "breaker": null, "idempotency_window": null}'),
	('charge', 1, 'bank', 'account:{account}', 'idempotent', '{"name":"charge","version":1,"toolset":"bank","description":"Charge a card, at a provider that ignores repeats.","input_schema":{"properties":{"account":{"type":"string"},"trouble":{"default":"","type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"idempotent","sensitive":[],"on_dead":"continue","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0}', '{"limits": [{"per": null, "name": "cards", "rate": null, "burst": 1, "concurrency": 1}], "breaker": null, "idempotency_window": null}'),
	('wire', 1, 'bank', 'account:{account}', 'at_most_once', '{"name":"wire","version":1,"toolset":"bank","description":"Send money, at a provider that repeats whatever it is told.","input_schema":{"properties":{"account":{"type":"string"},"trouble":{"default":"","type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"at_most_once","sensitive":[],"on_dead":"continue","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0}', '{"limits": [], "breaker": null, "idempotency_window": null}'),
	('settle', 1, 'bank', 'account:{account}', 'at_most_once', '{"name":"settle","version":1,"toolset":"bank","description":"Make a change that later ones must not overtake.","input_schema":{"properties":{"account":{"type":"string"},"trouble":{"default":"","type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"at_most_once","sensitive":[],"on_dead":"hold","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0}', '{"limits": [], "breaker": null, "idempotency_window": null}'),
	('close', 1, 'bank', 'account:{account}', 'at_most_once', '{"name":"close","version":1,"toolset":"bank","description":"Close an account, if someone agrees.","input_schema":{"properties":{"account":{"type":"string"},"pin":{"default":"","type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"at_most_once","sensitive":["pin"],"on_dead":"continue","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0}', '{"limits": [], "breaker": null, "idempotency_window": null}'),
	('greet', 1, 'bank', 'account:{account}', 'at_most_once', '{"name":"greet","version":1,"toolset":"bank","description":"Send a letter, at most once a day.","input_schema":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"at_most_once","sensitive":[],"on_dead":"continue","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0}', '{"limits": [], "breaker": null, "idempotency_window": null}'),
	('audit', 1, 'bank', 'account:{account}', 'at_most_once', '{"name":"audit","version":1,"toolset":"bank","description":"Order an audit.","input_schema":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"at_most_once","sensitive":[],"on_dead":"continue","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0}', '{"limits": [{"per": null, "name": "audits", "rate": "1/day", "burst": 1, "concurrency": null}], "breaker": null, "idempotency_window": null}'),
	('rename', 1, 'bank', 'account:{account}', 'at_most_once', '{"name":"rename","version":1,"toolset":"bank","description":"Rename an account. An operator has paused this.","input_schema":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object","additionalProperties":false},"key":"account:{account}","effect":"at_most_once","sensitive":[],"on_dead":"continue","tags":[],"view":[],"v":1,"topic":"released.bank.calls","partitions":2,"id_memory_seconds":1209600.0}', '{"limits": [], "breaker": null, "idempotency_window": null}');

INSERT INTO released.toolsets VALUES
	('bank', 2);

INSERT INTO released.workers VALUES
	(3158645778293266614, 'bank', '{balance@1,deposit@1,charge@1,wire@1,settle@1,close@1,greet@1,audit@1,rename@1}', 'host', 7188, 10, '2026-12-29 16:38:05.272991+00', '2026-12-29 16:38:20.294378+00');

SELECT pg_catalog.setval('public.effects_number_seq', 14, true);

SELECT pg_catalog.setval('released.events_number_seq', 18, true);

SELECT pg_catalog.setval('released.numbers', 442368, true);

SELECT pg_catalog.setval('released.outbox_id_seq', 22, true);

ALTER TABLE ONLY public.effects
    ADD CONSTRAINT effects_idempotency_key_key UNIQUE (idempotency_key);

ALTER TABLE ONLY public.toolrail_run_records
    ADD CONSTRAINT toolrail_run_records_pkey PRIMARY KEY (run, number);

ALTER TABLE ONLY released.approvals
    ADD CONSTRAINT approvals_pkey PRIMARY KEY (ident);

ALTER TABLE ONLY released.buckets
    ADD CONSTRAINT buckets_pkey PRIMARY KEY (id);

ALTER TABLE ONLY released.calls
    ADD CONSTRAINT calls_pkey PRIMARY KEY (ident);

ALTER TABLE ONLY released.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (ident, number);

ALTER TABLE ONLY released.keys
    ADD CONSTRAINT keys_digest_key UNIQUE (digest);

ALTER TABLE ONLY released.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (id);

ALTER TABLE ONLY released.logins
    ADD CONSTRAINT logins_pkey PRIMARY KEY (digest);

ALTER TABLE ONLY released.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (number);

ALTER TABLE ONLY released.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id);

ALTER TABLE ONLY released.partitions
    ADD CONSTRAINT partitions_pkey PRIMARY KEY (toolset, number);

ALTER TABLE ONLY released.pauses
    ADD CONSTRAINT pauses_pkey PRIMARY KEY (toolset, tool);

ALTER TABLE ONLY released.permits
    ADD CONSTRAINT permits_pkey PRIMARY KEY (token, bucket);

ALTER TABLE ONLY released.senders
    ADD CONSTRAINT senders_pkey PRIMARY KEY (ident, digest);

ALTER TABLE ONLY released.tools
    ADD CONSTRAINT tools_pkey PRIMARY KEY (name, version);

ALTER TABLE ONLY released.toolsets
    ADD CONSTRAINT toolsets_pkey PRIMARY KEY (name);

ALTER TABLE ONLY released.trust
    ADD CONSTRAINT trust_pkey PRIMARY KEY (tool, who);

ALTER TABLE ONLY released.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);

CREATE INDEX calls_actions ON released.calls USING btree (action, admitted_at) WHERE (action IS NOT NULL);

CREATE INDEX calls_dead ON released.calls USING btree (dead_seq) WHERE (dead_seq IS NOT NULL);

CREATE INDEX calls_done ON released.calls USING btree (toolset, done_at) WHERE (done_at IS NOT NULL);

CREATE INDEX calls_expiring ON released.calls USING btree (toolset, expires_at) WHERE (expires_at IS NOT NULL);

CREATE INDEX calls_incoming ON released.calls USING btree (toolset, partition, incoming_seq) WHERE (incoming_seq IS NOT NULL);

CREATE INDEX calls_lanes ON released.calls USING btree (toolset, partition, lane, seq) WHERE (lane IS NOT NULL);

CREATE INDEX calls_runs ON released.calls USING btree (run_id) WHERE (run_id IS NOT NULL);

CREATE INDEX nudges_partition ON released.nudges USING btree (toolset, partition);

CREATE INDEX permits_bucket ON released.permits USING btree (bucket);

ALTER TABLE ONLY released.logins
    ADD CONSTRAINT logins_key_fkey FOREIGN KEY (key) REFERENCES released.keys(id);

ALTER TABLE ONLY released.tools
    ADD CONSTRAINT tools_toolset_fkey FOREIGN KEY (toolset) REFERENCES released.toolsets(name);
