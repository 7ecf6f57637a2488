-- Energy for each quarter of an hour, from meters that report a running total which can reset.

CREATE STREAM meters (meter TEXT, total_wh INTEGER) USING mqtt WITH (topic = 'meters/{meter}');

-- The step from the reading before, so that nothing is lost between two quarters.
CREATE QUERY steps AS
SELECT meter, increase(total_wh) OVER (PARTITION BY meter) AS wh FROM meters;

CREATE QUERY quarters WITH (retain = '400 days') AS
SELECT RSTREAM meter, window_start() AS since, sum(wh) AS wh
FROM steps [RANGE 15 MINUTES SLIDE 15 MINUTES]
GROUP BY meter;

CREATE SINK billing FROM quarters USING mqtt WITH (topic = 'energy/{meter}');
