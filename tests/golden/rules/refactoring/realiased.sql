CREATE QUERY demand WITH (retain = '1 day') AS SELECT room AS place, co2 > 1000 AS stale, co2 AS ppm FROM air;
CREATE QUERY total AS SELECT place, sum(ppm) AS ppm FROM demand [UNBOUNDED] GROUP BY place;
CREATE QUERY passed AS SELECT place, stale FROM demand;
CREATE QUERY fans KEEP AS
SELECT f.done FROM passed [PARTITION BY place ROWS 1] d JOIN fan f ON f.room = d.place AND f.on = d.stale;
