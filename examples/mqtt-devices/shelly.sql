-- A motion sensor on the input of a Shelly (Gen2 or later, MQTT prefix `hall`) works its relay.

CREATE SERVICE INTERFACE shelly {
  ACTION turn(state BOOLEAN) : (was_on BOOLEAN)
  EVENT  moved               : (motion BOOLEAN)
};

-- It answers on the topic that `src` names, and repeats the `id`.
CREATE SERVICE hall IMPLEMENTS shelly USING mqtt WITH (
  availability = 'hall/online',
  turn.topic = 'hall/rpc',
  turn.payload = '{"id": {call}, "src": "{gateway}", "method": "Switch.Set",
                   "params": {"id": 0, "on": {state}}}',
  turn.reply = '{gateway}/rpc',
  turn.match = '$.id',
  turn.error = '$.error.message',
  turn.was_on.path = '$.result.was_on',
  moved.topic = 'hall/events/rpc',
  moved.motion.path = '$.params["input:0"].state'
) ATTRIBUTES (room = 'hall');

CREATE STREAM motion (room TEXT, motion BOOLEAN) FROM EVENT shelly.moved;

CREATE VIRTUAL TABLE light (room TEXT, state BOOLEAN VIRTUAL, was_on BOOLEAN VIRTUAL)
BINDING PATTERNS FOR light USING shelly { ACTION turn(state) : (was_on) };

CREATE QUERY switched AS
SELECT l.room, m.motion AS lit, l.was_on
FROM motion m, light l WHERE l.room = m.room AND l.state = m.motion;

-- A notice holds only what changed, and the table keeps the rest.
CREATE TABLE climate (
  room        TEXT PRIMARY KEY,
  temperature FLOAT PATH '$.params["temperature:100"].tC',
  lit         BOOLEAN PATH '$.params["switch:0"].output'
) USING mqtt WITH (topic = '{room}/events/rpc');
