-- Motion switches every relay of its area. ESPHome, with `mqtt:` on, describes them as it would to
-- Home Assistant.

-- A field names an entity by its device class, or is `state` for any.
CREATE SERVICE INTERFACE motionSensor { EVENT moved : (motion BOOLEAN) };
CREATE SERVICE INTERFACE relay { ACTION turn(state BOOLEAN) : (done BOOLEAN) };

CREATE DISCOVERY sensors IMPLEMENTS motionSensor
  USING mqtt WITH (browse = 'homeassistant', admit = 'auto');
CREATE DISCOVERY relays IMPLEMENTS relay
  USING mqtt WITH (browse = 'homeassistant', match = 'component=switch', admit = 'auto');

CREATE STREAM motion (area TEXT, motion BOOLEAN) FROM EVENT motionSensor.moved;

CREATE VIRTUAL TABLE light (name TEXT, area TEXT, state BOOLEAN VIRTUAL, done BOOLEAN VIRTUAL)
BINDING PATTERNS FOR light USING relay { ACTION turn(state) : (done) };

CREATE QUERY switched AS
SELECT l.name, m.motion AS lit, l.done
FROM motion m, light l
WHERE l.area = m.area AND l.state = m.motion;

-- States are retained bare text, so this table is full at once. `nan` is NULL.
CREATE TABLE climate (room TEXT PRIMARY KEY, temperature FLOAT PATH '$')
  USING mqtt WITH (topic = '{room}/sensor/air/state');
