-- A fire door left open is reported to the caretaker after 2 minutes, and to the manager after 10
-- unless someone has acknowledged it.

CREATE TABLE doors (door TEXT PRIMARY KEY, open BOOLEAN) USING mqtt WITH (topic = 'doors/{door}');
CREATE STREAM acks (door TEXT) USING mqtt WITH (topic = 'acks/{door}');

-- Doors that may stand open for longer, or less long:
--   transom sql "INSERT INTO allowances VALUES ('dock', 20 MINUTES)"
CREATE TABLE allowances (door TEXT PRIMARY KEY, wait INTERVAL);

CREATE QUERY ajar AS
SELECT door FROM doors LEFT JOIN allowances USING (door) WHERE open HELD FOR coalesce(wait, 2 MINUTES);

CREATE QUERY reported AS SELECT ISTREAM door FROM ajar;

-- An acknowledgement counts only if it came after the door's latest report.
CREATE QUERY unanswered AS
SELECT r.door
FROM reported [PARTITION BY door ROWS 1] r
JOIN ajar USING (door)
LEFT JOIN acks [PARTITION BY door ROWS 1] a ON a.door = r.door AND a.at >= r.at
WHERE a.door IS NULL
HELD FOR 8 MINUTES;

CREATE QUERY pages AS
SELECT door, 'caretaker' AS person FROM reported
UNION ALL
SELECT ISTREAM door, 'manager' FROM unanswered;

CREATE SINK pager FROM pages USING mqtt WITH (topic = 'pages/{person}');
