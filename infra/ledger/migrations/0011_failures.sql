-- Lets operators find calls that did not go well, and decisions. An ordinary call is in none of these.

CREATE INDEX finished_failures ON {schema}.finished (admitted_at) WHERE code IS NOT NULL OR revision > 0;
CREATE INDEX finished_codes ON {schema}.finished (code, admitted_at) WHERE code IS NOT NULL;
CREATE INDEX events_decisions ON {schema}.events (actor, at) WHERE actor IS NOT NULL;
