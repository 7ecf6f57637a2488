CREATE QUERY demand WITH (retain = '1 day') AS SELECT room, co2 > 1000 AS is_stuffy, co2 FROM air;
CREATE QUERY total AS SELECT room, sum(co2) AS co2 FROM demand [UNBOUNDED] GROUP BY room;
CREATE QUERY passed AS SELECT room, is_stuffy FROM demand;
CREATE QUERY fans KEEP AS
SELECT f.done FROM passed [PARTITION BY room ROWS 1] d JOIN fan f ON f.room = d.room AND f.on = d.is_stuffy;
