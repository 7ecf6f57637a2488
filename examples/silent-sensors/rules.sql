-- Lists the sensors that have said nothing for an hour, including those that never spoke.

CREATE STREAM readings (sensor TEXT) USING mqtt WITH (topic = 'climate/{sensor}');

CREATE TABLE installed (sensor TEXT PRIMARY KEY);
INSERT INTO installed VALUES ('attic'), ('cellar');

CREATE QUERY heard AS
SELECT i.sensor, r.at AS last_heard
FROM installed i LEFT JOIN readings [PARTITION BY sensor ROWS 1] r USING (sensor);

-- Each reading changes `last_heard`, which makes a new row and so starts the hour again. So does
-- an outage, in which the sensor may have spoken unheard.
CREATE QUERY overdue AS
SELECT ISTREAM sensor, last_heard FROM heard
WHERE NOT EXISTS (SELECT 1 FROM sys.outages WHERE source = 'readings' AND ended IS NULL)
HELD FOR 1 HOUR;

-- A sensor stays listed until it speaks, through outages too.
CREATE QUERY silent AS
SELECT sensor, last_heard FROM heard
INTERSECT
SELECT sensor, last_heard FROM overdue [PARTITION BY sensor ROWS 1];

-- The broker keeps a message for each silent sensor, and drops it when the sensor speaks.
CREATE SINK faults FROM silent USING mqtt WITH (topic = 'silent/{sensor}', retain = true);
