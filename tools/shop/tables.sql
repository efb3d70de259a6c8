-- The shop's tables and sample orders. Running this again changes nothing.

CREATE TABLE IF NOT EXISTS {schema}.shop_orders (
    id             text PRIMARY KEY,
    customer_id    text NOT NULL,
    status         text NOT NULL CHECK (status IN ('paid', 'shipped', 'delivered')),
    items          text[] NOT NULL,
    address        text NOT NULL,
    total_cents    integer NOT NULL,
    refunded_cents integer NOT NULL DEFAULT 0 CHECK (refunded_cents BETWEEN 0 AND total_cents)
);

CREATE TABLE IF NOT EXISTS {schema}.shop_refunds (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    order_id text NOT NULL REFERENCES {schema}.shop_orders,
    cents    integer NOT NULL CHECK (cents > 0)
);

-- An outbox. Like a mail service, it takes one message for each idempotency key.
CREATE TABLE IF NOT EXISTS {schema}.shop_messages (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    idempotency_key text NOT NULL UNIQUE,
    order_id        text NOT NULL REFERENCES {schema}.shop_orders,
    message         text NOT NULL
);

INSERT INTO {schema}.shop_orders (id, customer_id, status, items, address, total_cents)
SELECT * FROM (VALUES
    ('A-101', 'u-3', 'delivered', ARRAY['desk lamp'], '1 Sample Street, Exampleton', 3400),
    ('A-102', 'u-3', 'shipped', ARRAY['notebook', 'pen'], '1 Sample Street, Exampleton', 1850),
    ('A-103', 'u-7', 'delivered', ARRAY['coffee grinder'], '7 Sample Street, Exampleton', 6900),
    ('A-104', 'u-7', 'paid', ARRAY['kettle', 'mug'], '7 Sample Street, Exampleton', 5750),
    ('A-105', 'u-7', 'paid', ARRAY['teapot'], '7 Sample Street, Exampleton', 2900),
    ('A-106', 'u-9', 'paid', ARRAY['mug', 'tray'], '9 Sample Street, Exampleton', 3150)
) AS sample
-- ON CONFLICT would wait for the writes that other workers have under way.
WHERE NOT EXISTS (SELECT FROM {schema}.shop_orders);
