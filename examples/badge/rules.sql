-- Reports a badge that was accepted, but whose door did not open within ten seconds.

CREATE STREAM badges (door TEXT, holder TEXT) USING mqtt WITH (topic = 'badges/{door}');
CREATE STREAM contacts (door TEXT, open BOOLEAN) USING mqtt WITH (topic = 'doors/{door}');

-- DSTREAM gives each badge again ten seconds later. With `at`, two equal badges stay two.
CREATE QUERY due AS SELECT DSTREAM door, holder, at AS shown FROM badges [RANGE 10 SECONDS];

-- At that instant, the window on the contacts holds just what followed the badge, unless the
-- gateway could not hear them.
CREATE QUERY unused AS
SELECT door, holder, shown FROM due d
WHERE NOT EXISTS (SELECT 1 FROM contacts [RANGE 10 SECONDS] c WHERE c.door = d.door AND c.open)
  AND NOT EXISTS (SELECT 1 FROM sys.outages o
                  WHERE o.source = 'contacts' AND (o.ended IS NULL OR o.ended > d.shown));

CREATE SINK reports FROM unused USING mqtt WITH (topic = 'unused/{door}');
