-- Raises an alert when a door has been open for five minutes.

-- Each door publishes {"open": true} to doors/NAME. The table holds the latest message of each.
CREATE TABLE doors (door TEXT PRIMARY KEY, open BOOLEAN)
  USING mqtt WITH (topic = 'doors/{door}');

-- ISTREAM gives one row when a door starts to qualify, and no more until it has been closed.
CREATE QUERY left_open AS
SELECT ISTREAM door FROM doors WHERE open HELD FOR 5 MINUTES;

CREATE SINK alerts FROM left_open USING mqtt WITH (topic = 'alerts/{door}');
