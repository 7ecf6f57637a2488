-- Motion at ROOM/pir switches ROOM/plug, for every room that Zigbee2MQTT has.

-- Fields are named after Zigbee2MQTT's properties, and any device that has them is found.
CREATE SERVICE INTERFACE motionSensor { EVENT moved : (occupancy BOOLEAN) };
CREATE SERVICE INTERFACE relay { ACTION turn(state BOOLEAN) : (done BOOLEAN) };

CREATE DISCOVERY sensors IMPLEMENTS motionSensor
  USING mqtt WITH (browse = 'zigbee2mqtt', admit = 'auto');
CREATE DISCOVERY relays IMPLEMENTS relay
  USING mqtt WITH (browse = 'zigbee2mqtt', admit = 'auto');

-- Each battery report repeats the last `occupancy`. An event is only a change.
CREATE STREAM motion (name TEXT, occupancy BOOLEAN) FROM EVENT motionSensor.moved;

CREATE VIRTUAL TABLE light (name TEXT, state BOOLEAN VIRTUAL, done BOOLEAN VIRTUAL)
BINDING PATTERNS FOR light USING relay { ACTION turn(state) : (done) };

CREATE QUERY switched AS
SELECT l.name, m.occupancy AS lit, l.done
FROM motion m, light l
WHERE l.name = replace(m.name, '/pir', '/plug') AND l.state = m.occupancy;

-- Without discovery, the same messages are a table of each sensor's latest values.
CREATE TABLE climate (room TEXT PRIMARY KEY, temperature FLOAT, battery FLOAT)
  USING mqtt WITH (topic = 'zigbee2mqtt/{room}/pir');
