-- Lists the sensors that have said nothing for an hour, including those that never spoke.

CREATE STREAM readings (sensor TEXT) USING mqtt WITH (topic = 'climate/{sensor}');

CREATE TABLE installed (sensor TEXT PRIMARY KEY);
INSERT INTO installed VALUES ('attic'), ('cellar');

-- Each reading changes `last_heard`, which makes a new row and so starts the hour again.
CREATE QUERY silent AS
SELECT i.sensor, r.at AS last_heard
FROM installed i LEFT JOIN readings [PARTITION BY sensor ROWS 1] r USING (sensor)
HELD FOR 1 HOUR;

-- The broker keeps a message for each silent sensor, and drops it when the sensor speaks.
CREATE SINK faults FROM silent USING mqtt WITH (topic = 'silent/{sensor}', retain = true);
