-- A motion sensor on a detached switch (SetOption114 1) works the relay of the device `hall`.

CREATE SERVICE INTERFACE tasmota {
  ACTION turn(state BOOLEAN) : (power BOOLEAN)
  EVENT  moved               : (motion BOOLEAN)
};

-- Answers and events share one topic, and are told apart by the keys that they have.
CREATE SERVICE hall IMPLEMENTS tasmota USING mqtt WITH (
  availability = 'tele/hall/LWT',
  turn.topic = 'cmnd/hall/POWER',
  turn.payload = '{state}',
  turn.reply = 'stat/hall/RESULT',
  moved.topic = 'stat/hall/RESULT',
  moved.motion.path = '$.Switch1.Action'
) ATTRIBUTES (room = 'hall');

CREATE STREAM motion (room TEXT, motion BOOLEAN) FROM EVENT tasmota.moved;

CREATE VIRTUAL TABLE light (room TEXT, state BOOLEAN VIRTUAL, power BOOLEAN VIRTUAL)
BINDING PATTERNS FOR light USING tasmota { ACTION turn(state) : (power) };

CREATE QUERY switched AS
SELECT l.room, l.power AS lit FROM motion m, light l WHERE l.room = m.room AND l.state = m.motion;

-- Its `Time` is left alone: it has no zone, and says 1970 until the device has a clock.
CREATE TABLE climate (
  room        TEXT PRIMARY KEY,
  temperature FLOAT PATH '$.AM2301.Temperature',
  unit        TEXT PATH '$.TempUnit'
) USING mqtt WITH (topic = 'tele/{room}/SENSOR');
