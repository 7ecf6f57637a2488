-- Sensors that are out of range, stuck or drifting, on equipment of any kind.

CREATE TABLE sensor_defaults (
  role TEXT PRIMARY KEY, low FLOAT, high FLOAT, range_minutes INTEGER, stuck_minutes INTEGER, drift FLOAT
);
INSERT INTO sensor_defaults VALUES
  ('outdoor_temp',   -45,   55, 10,  360,   2),
  ('supply_temp',      0,   65, 10,  720,   1),
  ('return_temp',      0,   45, 10,  720,   1),
  ('mixed_temp',     -30,   50, 10,  720,   2),
  ('zone_temp',        0,   45, 10, 1440,   1),
  ('humidity',         1,  100, 10, 1440,   7),
  ('co2',            300, 5000, 10, 1440, 150),
  ('duct_pressure',  -50, 1500, 10, NULL,  25);

-- Other limits for a role on one piece of equipment, or on all with the equipment '*'.
-- The role need not be one of those above. An empty cell leaves that limit as it is.
CREATE TABLE sensor_tuning (
  equipment TEXT, role TEXT, low FLOAT, high FLOAT,
  range_minutes INTEGER CHECK (range_minutes >= 0),
  stuck_minutes INTEGER CHECK (stuck_minutes > 0),
  drift FLOAT CHECK (drift > 0),
  PRIMARY KEY (equipment, role), CHECK (low < high)
);

CREATE VIEW sensor_limits AS
SELECT l.equipment, l.role,
       coalesce(own.low, common.low, d.low) AS low,
       coalesce(own.high, common.high, d.high) AS high,
       coalesce(own.range_minutes, common.range_minutes, d.range_minutes, 10) AS range_minutes,
       coalesce(own.stuck_minutes, common.stuck_minutes, d.stuck_minutes) AS stuck_minutes,
       coalesce(own.drift, common.drift, d.drift) AS drift
FROM point_list l
LEFT JOIN sensor_tuning own ON own.equipment = l.equipment AND own.role = l.role
LEFT JOIN sensor_tuning common ON common.equipment = '*' AND common.role = l.role
LEFT JOIN sensor_defaults d ON d.role = l.role
WHERE coalesce(own.role, common.role, d.role) IS NOT NULL;

-- Drift shows only against something else: the point whose role is this one's and `_reference`.
-- This is the mean difference over the last day, if both had values for half of it.
CREATE VIEW sensor_offsets AS
SELECT equipment, role, avg(difference) AS difference
FROM (SELECT s.equipment, s.role, s.value - r.value AS difference
      FROM samples s JOIN points r ON r.equipment = s.equipment AND r.role = s.role || '_reference')
     [RANGE 24 HOURS SLIDE 1 HOUR] AS pairs
GROUP BY equipment, role
HAVING count(difference) >= 12 * 60;

CREATE QUERY sensors AS
SELECT *, lag(value) OVER (PARTITION BY equipment, role) AS before
FROM samples JOIN sensor_limits USING (equipment, role) LEFT JOIN sensor_offsets USING (equipment, role);

CREATE QUERY sensor_checks AS
SELECT equipment, role || ' out of range' AS fault, 'The sensor reads what cannot be true' AS message,
       value < low OR value > high AS is_met, range_minutes AS minutes
FROM sensors
UNION ALL
-- The first sample of a value is one minute of it already.
SELECT equipment, role || ' stuck', 'The sensor has not changed for too long', value = before, stuck_minutes - 1
FROM sensors
UNION ALL
SELECT equipment, role || ' drifting', 'The sensor has moved away from its reference', abs(difference) > drift, 0
FROM sensors;
