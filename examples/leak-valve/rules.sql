-- A leak shuts its zone's valve. It stays shut, though the floor dries, until someone resets it.

CREATE TABLE probes (probe TEXT PRIMARY KEY, zone TEXT NOT NULL, water_leak BOOLEAN)
  USING mqtt WITH (topic = 'leaks/{zone}/{probe}');
CREATE STREAM resets (zone TEXT) USING mqtt WITH (topic = 'resets/{zone}');

CREATE SERVICE INTERFACE tap { ACTION turn(open BOOLEAN) : (done BOOLEAN) };
CREATE DISCOVERY taps IMPLEMENTS tap USING coap WITH (match = 'kind=valve');
CREATE VIRTUAL TABLE valve (zone TEXT, open BOOLEAN VIRTUAL, done BOOLEAN VIRTUAL)
BINDING PATTERNS FOR valve USING tap { ACTION turn(open) : (done) };

CREATE QUERY wet AS SELECT DISTINCT zone FROM probes WHERE water_leak;

-- How each zone's valve should stand. A zone with no row has its valve left as it is.
CREATE TABLE orders (zone TEXT PRIMARY KEY, open BOOLEAN NOT NULL);

CREATE QUERY shut AS
INSERT INTO orders SELECT ISTREAM zone, false FROM wet
ON CONFLICT (zone) DO UPDATE SET open = false;

-- A reset is ignored while any probe of the zone is still wet.
CREATE QUERY reopened AS
INSERT INTO orders SELECT zone, true FROM resets WHERE zone NOT IN (SELECT zone FROM wet)
ON CONFLICT (zone) DO UPDATE SET open = true;

CREATE QUERY valves KEEP AS
SELECT v.zone, v.open, v.done
FROM orders o JOIN valve v ON v.zone = o.zone AND v.open = o.open;

-- A row of `valves` shows only once its call has worked.
CREATE QUERY still_running AS
SELECT ISTREAM zone FROM wet
WHERE zone NOT IN (SELECT zone FROM valves WHERE NOT open)
HELD FOR 30 SECONDS;

CREATE SINK alarms FROM still_running USING mqtt WITH (topic = 'alarms/valve/{zone}');
