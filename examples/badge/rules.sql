-- Reports a badge that was accepted, but whose door did not open within ten seconds.

CREATE STREAM badges (door TEXT, holder TEXT) USING mqtt WITH (topic = 'badges/{door}');
CREATE STREAM contacts (door TEXT, open BOOLEAN) USING mqtt WITH (topic = 'doors/{door}');

CREATE QUERY events AS
SELECT door, 'badge' AS what, holder FROM badges
UNION ALL SELECT door, 'open', NULL FROM contacts WHERE open;

-- Other badges may come before the door opens. A badge does not time out across an outage, in which
-- the door may have opened unheard.
CREATE QUERY unused AS
SELECT door, holder, shown FROM events MATCH_RECOGNIZE (
  PARTITION BY door
  MEASURES badge.holder AS holder, badge.at AS shown
  SHOW TIMEOUTS
  PATTERN (badge other*? opened) WITHIN 10 SECONDS
  DEFINE badge AS what = 'badge', opened AS what = 'open')
WHERE timed_out;

CREATE SINK reports FROM unused USING mqtt WITH (topic = 'unused/{door}');
