CREATE TABLE rooms (room TEXT PRIMARY KEY, temp FLOAT);
CREATE STREAM air (room TEXT, co2 INTEGER);
CREATE STREAM meter (room TEXT, kwh INTEGER) WITH (retain = '1 day');
CREATE SERVICE INTERFACE chime { ACTION ring(room TEXT) : (done BOOLEAN) };
CREATE VIRTUAL TABLE bells (room TEXT VIRTUAL, done BOOLEAN VIRTUAL)
BINDING PATTERNS FOR bells USING chime { ACTION ring(room) : (done) };
