-- Energy for each quarter of an hour and each month, from meters that report a running total
-- which can dip, reset or fall silent.

CREATE STREAM meters (meter TEXT, total_wh INTEGER) USING mqtt WITH (topic = 'meters/{meter}');

-- What was used between each reading and the one before.
CREATE QUERY steps AS
SELECT meter, lag(at) OVER (PARTITION BY meter) AS since, at AS until,
       increase(total_wh) OVER (PARTITION BY meter) AS wh
FROM meters WHERE total_wh IS NOT NULL;

-- What each meter had used by the end of each step. Unlike its own total, this never falls.
CREATE QUERY used AS
SELECT *, sum(wh) OVER (PARTITION BY meter ROWS UNBOUNDED PRECEDING) AS so_far FROM steps;

CREATE FUNCTION quarter_of(t TIMESTAMP) AS floor(extract(epoch FROM t) / 900)::INTEGER;

-- The same at each quarter's end that a step passes. Use is taken to be even within a step,
-- so a gap in the readings is shared among its quarters and is no peak.
CREATE QUERY marks AS
SELECT s.meter, to_timestamp(n::INTEGER * 900) AS until,
       so_far - (s.wh * ((s.until - to_timestamp(n::INTEGER * 900)) / (s.until - s.since)))::INTEGER AS wh
FROM used s, UNNEST(generate_series(quarter_of(s.since) + 1, quarter_of(s.until))) AS n;

-- A quarter comes out with the first reading at or after its end.
CREATE QUERY quarters WITH (retain = '400 days') AS
SELECT meter, until - 15 MINUTES AS since, wh - coalesce(lag(wh) OVER (PARTITION BY meter), 0) AS wh
FROM marks;

-- Roll quarters up by `since`. By its `at`, January's last quarter would be in February.
CREATE QUERY months AS
SELECT meter, date_trunc('month', since)::DATE AS month, sum(wh) AS wh
FROM quarters [UNBOUNDED] GROUP BY 1, 2;

CREATE SINK billing FROM quarters USING mqtt WITH (topic = 'energy/{meter}');
