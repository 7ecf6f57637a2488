-- One mistake a statement. `transom check` must say of this file what mistakes.txt holds.
CREATE STREAM air (room TEXT, co2 INTEGER) USING mqtt WITH (topik = 'air/{room}');
CREATE STREAM heat (room TEXT, celsius FLOAT) USING mqt WITH (topic = 'heat');
CREATE STREAM wind (speed FLOAT) USING mqtt WITH (topic = 'wind/{sped}');
CREATE TABLE rooms (room TEXT PRIMARY KEY, "größe" FLOAT);
CREATE QUERY a AS SELECT room FROM romms;
CREATE QUERY b AS SELECT größe, rom FROM rooms;
CREATE QUERY c AS SELECT uper(room) FROM rooms;
CREATE QUERY d WITH (max_stat = '1 MB') AS SELECT room FROM rooms;
CREATE QUERY e AS
SELECT room
FROM air
WHERE co2 > 'high';
CREATE SERVICE INTERFACE fan { ACTION spin(speed INTEGER) : (done BOOLEAN) };
CREATE VIRTUAL TABLE fans (speed INTEGER VIRTUAL, done BOOLEAN VIRTUAL)
BINDING PATTERNS FOR fans USING fan { ACTION spinn(speed) : (done) };
CREATE DISCOVERY found IMPLEMENTS fann USING coap;
CREATE SINK out FROM room USING mqtt WITH (topic = 'rooms');
-- What only follows from an earlier mistake is not reported.
CREATE QUERY f AS SELECT * FROM a;
-- Warnings.
CREATE QUERY g AS SELECT DISTINCT co2 FROM air;
CREATE QUERY h AS SELECT room FROM air [RANGE 1 HOUR] GROUP BY room HAVING count(*) = 0;
CREATE QUERY i AS SELECT * FROM air [PARTITION BY room ROWS 1] WHERE co2 > 900 HELD FOR 1 HOUR;
CREATE QUERY j AS SELECT room FROM air [PARTITION BY room ROWS 1] WHERE at < now() - 1 HOUR;
CREATE QUERY k AS SELECT latch(co2 > 800, co2 < 1000) OVER (PARTITION BY room) FROM air;
CREATE STREAM logged (n INTEGER) WITH (retain = '1 day');
CREATE STREAM large (n INTEGER);
INSERT INTO large SELECT n FROM logged WHERE n > 9;
