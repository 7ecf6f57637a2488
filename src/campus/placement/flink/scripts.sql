-- SELECT room, -co2 / 2 AS half, NULL AS nothing FROM air WHERE temp * 2 > 1.5 OR room < 'm'

CREATE TABLE bridge_1 (
  at_nanos BIGINT, step INT, place BYTES, event_time TIMESTAMP(3),
  room_0 STRING,
  co2_1 BIGINT,
  temp_2 DOUBLE,
  WATERMARK FOR event_time AS SOURCE_WATERMARK()
) WITH ('connector' = 'transom', 'bridge' = '1', 'peers' = 'east;west');

CREATE TABLE bridge_3 (
  at_nanos BIGINT, step INT, place BYTES, weight INT,
  room_0 STRING,
  half_1 BIGINT,
  nothing_2 STRING
) WITH ('connector' = 'transom', 'bridge' = '3', 'peers' = 'manager');

INSERT INTO bridge_3
SELECT
  at_nanos,
  step,
  place,
  1,
  room_0,
  int_divide(int_subtract(0, co2_1), 2),
  CAST(NULL AS STRING)
FROM bridge_1
WHERE holds((float_multiply(temp_2, 2E0) > 1.5E0) OR (text_compare(room_0, text('m')) < 0));

-- SELECT room, at FROM air UNION ALL SELECT NULL, at + 1 SECOND FROM doors WHERE open

CREATE TABLE bridge_1 (
  at_nanos BIGINT, step INT, place BYTES, event_time TIMESTAMP(3),
  room_0 STRING,
  co2_1 BIGINT,
  temp_2 DOUBLE,
  WATERMARK FOR event_time AS SOURCE_WATERMARK()
) WITH ('connector' = 'transom', 'bridge' = '1', 'peers' = 'east;west');

CREATE TABLE bridge_2 (
  at_nanos BIGINT, step INT, place BYTES, event_time TIMESTAMP(3),
  room_0 STRING,
  open_1 BOOLEAN,
  more_2 STRING,
  WATERMARK FOR event_time AS SOURCE_WATERMARK()
) WITH ('connector' = 'transom', 'bridge' = '2', 'peers' = 'east');

CREATE TABLE bridge_3 (
  at_nanos BIGINT, step INT, place BYTES, weight INT,
  room_0 STRING,
  at_1 BIGINT
) WITH ('connector' = 'transom', 'bridge' = '3', 'peers' = 'manager');

INSERT INTO bridge_3
WITH rows_1 AS (
  SELECT
    at_nanos,
    step,
    sort_key(0, place) AS place,
    event_time,
    room_0 AS air_room_16,
    at_nanos AS air_at_17
  FROM bridge_1
  UNION ALL
  SELECT
    at_nanos,
    step,
    sort_key(1, place) AS place,
    event_time,
    CAST(NULL AS STRING) AS air_room_16,
    int_add(at_nanos, 1000000000) AS air_at_17
  FROM bridge_2
  WHERE holds(open_1)
)
SELECT at_nanos, step, place, 1, air_room_16, air_at_17
FROM rows_1;

-- SELECT RSTREAM room, window_start(), avg(temp), count(*) FILTER (WHERE co2 > 900) FROM air [RANGE 1 HOUR SLIDE 15 MINUTES] GROUP BY room HAVING max(co2) > 1000

CREATE TABLE bridge_1 (
  at_nanos BIGINT, step INT, place BYTES, event_time TIMESTAMP(3),
  room_0 STRING,
  co2_1 BIGINT,
  temp_2 DOUBLE,
  WATERMARK FOR event_time AS SOURCE_WATERMARK()
) WITH ('connector' = 'transom', 'bridge' = '1', 'peers' = 'east;west');

CREATE TABLE bridge_3 (
  at_nanos BIGINT, step INT, place BYTES, weight INT,
  room_0 STRING,
  window_start_1 BIGINT,
  avg_2 DOUBLE,
  count_3 BIGINT
) WITH ('connector' = 'transom', 'bridge' = '3', 'peers' = 'manager');

INSERT INTO bridge_3
WITH rows_1 AS (
  SELECT
    window_start,
    window_end,
    room_0 AS air_room_0,
    float_avg(temp_2) AS avg_air_temp_6,
    COUNT(CASE WHEN (co2_1 > 900) THEN TRUE END) AS count_filter_where_air_c_7,
    MAX(co2_1) AS max_air_co2_8
  FROM TABLE(HOP(TABLE bridge_1, DESCRIPTOR(event_time), INTERVAL '15' MINUTE, INTERVAL '1' HOUR))
  GROUP BY window_start, window_end, room_0
), rows_2 AS (
  SELECT
    nanos(window_end) AS at_nanos,
    1 AS step,
    air_room_0,
    nanos(window_start) AS window_start_5,
    avg_air_temp_6,
    count_filter_where_air_c_7
  FROM rows_1
  WHERE holds(max_air_co2_8 > 1000)
)
SELECT
  at_nanos,
  step,
  sort_key(air_room_0, window_start_5, avg_air_temp_6, count_filter_where_air_c_7),
  1,
  air_room_0,
  window_start_5,
  avg_air_temp_6,
  count_filter_where_air_c_7
FROM rows_2;

-- SELECT air.room, open FROM air JOIN doors [RANGE 150 SECONDS] USING (room)

CREATE TABLE bridge_1 (
  at_nanos BIGINT, step INT, place BYTES, event_time TIMESTAMP(3),
  room_0 STRING,
  co2_1 BIGINT,
  temp_2 DOUBLE,
  WATERMARK FOR event_time AS SOURCE_WATERMARK()
) WITH ('connector' = 'transom', 'bridge' = '1', 'peers' = 'east;west');

CREATE TABLE bridge_2 (
  at_nanos BIGINT, step INT, place BYTES, event_time TIMESTAMP(3),
  room_0 STRING,
  open_1 BOOLEAN,
  more_2 STRING,
  WATERMARK FOR event_time AS SOURCE_WATERMARK()
) WITH ('connector' = 'transom', 'bridge' = '2', 'peers' = 'east');

CREATE TABLE bridge_3 (
  at_nanos BIGINT, step INT, place BYTES, weight INT,
  room_0 STRING,
  open_1 BOOLEAN
) WITH ('connector' = 'transom', 'bridge' = '3', 'peers' = 'manager', 'lag-millis' = '150000');

INSERT INTO bridge_3
WITH rows_1 AS (
  SELECT
    at_nanos,
    step,
    event_time,
    room_0 AS key0,
    room_0 AS air_room_0,
    sort_key(at_nanos, step, place) AS arrival_4
  FROM bridge_1
), rows_2 AS (
  SELECT
    at_nanos,
    step,
    event_time,
    (at_nanos + 150000000000) AS leaves_nanos,
    room_0 AS key0,
    room_0 AS doors_room_5,
    open_1 AS doors_open_6
  FROM bridge_2
)
SELECT
  l.at_nanos,
  l.step,
  sort_key(l.arrival_4, l.air_room_0, r.doors_open_6),
  1,
  l.air_room_0,
  r.doors_open_6
FROM rows_1 AS l, rows_2 AS r
WHERE l.key0 = r.key0
  AND r.event_time BETWEEN l.event_time - INTERVAL '0 00:02:30.000' DAY(3) TO SECOND(3) AND l.event_time + INTERVAL '0' DAY
  AND holds(l.at_nanos + l.step <= r.leaves_nanos)
  AND holds(l.at_nanos > r.at_nanos OR l.at_nanos = r.at_nanos AND l.step >= r.step);

-- SELECT ISTREAM co2 FROM air [RANGE 1 MINUTE] JOIN doors [RANGE 5 SECONDS] USING (room)

CREATE TABLE bridge_1 (
  at_nanos BIGINT, step INT, place BYTES, event_time TIMESTAMP(3),
  room_0 STRING,
  co2_1 BIGINT,
  temp_2 DOUBLE,
  WATERMARK FOR event_time AS SOURCE_WATERMARK()
) WITH ('connector' = 'transom', 'bridge' = '1', 'peers' = 'east;west');

CREATE TABLE bridge_2 (
  at_nanos BIGINT, step INT, place BYTES, event_time TIMESTAMP(3),
  room_0 STRING,
  open_1 BOOLEAN,
  more_2 STRING,
  WATERMARK FOR event_time AS SOURCE_WATERMARK()
) WITH ('connector' = 'transom', 'bridge' = '2', 'peers' = 'east');

CREATE TABLE bridge_3 (
  at_nanos BIGINT, step INT, place BYTES, weight INT,
  co2_0 BIGINT
) WITH ('connector' = 'transom', 'bridge' = '3', 'peers' = 'manager', 'lag-millis' = '60000');

INSERT INTO bridge_3
WITH rows_1 AS (
  SELECT
    at_nanos,
    step,
    event_time,
    (at_nanos + 60000000000) AS leaves_nanos,
    room_0 AS key0,
    room_0 AS air_room_0,
    co2_1 AS air_co2_1
  FROM bridge_1
), rows_2 AS (
  SELECT
    at_nanos,
    step,
    event_time,
    (at_nanos + 5000000000) AS leaves_nanos,
    room_0 AS key0,
    room_0 AS doors_room_5
  FROM bridge_2
), rows_3 AS (
  SELECT
    GREATEST(l.at_nanos, r.at_nanos) AS at_nanos,
    CASE WHEN (l.at_nanos > r.at_nanos OR l.at_nanos = r.at_nanos AND l.step >= r.step) THEN l.step ELSE r.step END AS step,
    LEAST(l.leaves_nanos, r.leaves_nanos) AS leaves_nanos,
    l.air_co2_1 AS air_co2_1
  FROM rows_1 AS l, rows_2 AS r
  WHERE l.key0 = r.key0
    AND r.event_time BETWEEN l.event_time - INTERVAL '5' SECOND AND l.event_time + INTERVAL '1' MINUTE
    AND holds(l.at_nanos + l.step <= r.leaves_nanos)
    AND holds(r.at_nanos + r.step <= l.leaves_nanos)
)
SELECT change_nanos, change_step, sort_key(air_co2_1), change, air_co2_1
FROM rows_3, LATERAL TABLE(changes(at_nanos, step, leaves_nanos));
