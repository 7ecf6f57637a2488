-- A room's lamps are on while it has had motion in the last five minutes.

CREATE STREAM motion (room TEXT, occupancy BOOLEAN) USING mqtt WITH (topic = 'motion/{room}');

CREATE SERVICE INTERFACE light { ACTION switch(on BOOLEAN) : (done BOOLEAN) };
CREATE DISCOVERY lights IMPLEMENTS light USING coap WITH (match = 'kind=lamp');
CREATE VIRTUAL TABLE lamp (room TEXT, on BOOLEAN VIRTUAL, done BOOLEAN VIRTUAL)
BINDING PATTERNS FOR lamp USING light { ACTION switch(on) : (done) };

-- Rows leave the window on the clock, so there is no timer to start or cancel.
CREATE QUERY occupied AS
SELECT DISTINCT room FROM motion [RANGE 5 MINUTES] WHERE occupancy;

-- One row for each lamp says what it should be. It is called only when that changes.
CREATE QUERY lighting KEEP AS
SELECT l.room, l.on, l.done FROM lamp l WHERE l.on = (l.room IN (SELECT room FROM occupied));
