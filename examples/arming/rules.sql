-- Motion is an intrusion at night, at weekends and on holidays, unless a guard has said otherwise.

CREATE STREAM motion (room TEXT) USING mqtt WITH (topic = 'motion/{room}');

-- The office keeps these in a spreadsheet. The path is relative to where the gateway runs.
CREATE TABLE holidays (day DATE PRIMARY KEY) USING file WITH (path = 'holidays.csv');

-- The mode returns to 'auto' at `until`, if that is set. The INSERT
-- only seeds the row, so a restart keeps the guard's choices:
--   transom sql "UPDATE keypad SET mode = 'off', until = now() + 2 HOURS"
CREATE TABLE keypad (id INTEGER PRIMARY KEY, mode TEXT NOT NULL CHECK (mode IN ('auto', 'on', 'off')),
                     until TIMESTAMP,
                     dusk TIME NOT NULL DEFAULT '20:00', dawn TIME NOT NULL DEFAULT '07:00');
INSERT INTO keypad (id, mode) VALUES (1, 'auto') ON CONFLICT DO NOTHING;

-- The clock keeps now(), during() and current_date up to date.
CREATE QUERY state AS
SELECT CASE
         WHEN mode IN ('on', 'off') AND (until IS NULL OR until > now()) THEN mode = 'on'
         ELSE during(dusk, dawn)
           OR EXTRACT(ISODOW FROM current_date) > 5
           OR current_date IN (SELECT day FROM holidays)
       END AS armed
FROM keypad;

CREATE QUERY intrusions AS
SELECT room FROM motion, state WHERE armed THROTTLE 10 MINUTES BY room;

CREATE SINK alarms FROM intrusions USING mqtt WITH (topic = 'alarms/{room}');
