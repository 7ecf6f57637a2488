-- At night, motion has the best-placed camera take a photo, which goes to whoever is on call.

-- Sensors publish {"accel_x": 712.4, "location": "hall"} to sensors/7.
CREATE STREAM sensor (id INTEGER, accel_x FLOAT, location TEXT)
  USING mqtt WITH (topic = 'sensors/{id}');

CREATE SERVICE INTERFACE cameraInterface {
  FUNCTION checkCoverage(target TEXT) : (status BOOLEAN) CACHE 1 MINUTE
  FUNCTION checkCost(target TEXT)     : (seconds FLOAT)
  -- A second photo does no harm, so another camera may try when one falls silent.
  ACTION   takePhoto(target TEXT)     : (result BLOB) AT LEAST ONCE
};

-- Without `admit`, each camera would wait in sys.services for ADMIT SERVICE.
CREATE DISCOVERY cameras IMPLEMENTS cameraInterface
  USING coap WITH (browse = '_coap._udp', match = 'kind=camera', admit = 'auto');

-- A row for each camera that is there. Reading a virtual column calls the camera.
CREATE VIRTUAL TABLE camera (
  id       INTEGER,
  location TEXT VIRTUAL,
  covers   BOOLEAN VIRTUAL,
  cost     FLOAT VIRTUAL,
  photo    BLOB VIRTUAL
)
BINDING PATTERNS FOR camera USING cameraInterface {
  FUNCTION checkCoverage(location) : (covers)
  FUNCTION checkCost(location)     : (cost)
  ACTION   takePhoto(location)     : (photo)
};

CREATE SERVICE INTERFACE messenger {
  -- With RETRY, a message waits out an outage of the carrier, until it expires.
  ACTION send(number TEXT, body TEXT, photo BLOB) : (id TEXT) AT LEAST ONCE RETRY 3 EXPIRE 1 DAY
};

CREATE VIRTUAL TABLE mms (number TEXT VIRTUAL, body TEXT VIRTUAL, photo BLOB VIRTUAL, id TEXT VIRTUAL)
BINDING PATTERNS FOR mms USING messenger {
  ACTION send(number, body, photo) : (id)
};

-- These rows only seed the table, so a script can change who is on call.
CREATE TABLE phone (owner TEXT PRIMARY KEY, number TEXT, on_call BOOLEAN);
INSERT INTO phone VALUES ('guard', '+15555550101', true), ('caretaker', '+15555550102', false)
  ON CONFLICT DO NOTHING;

CREATE QUERY watching AS SELECT service, id FROM camera;

-- Only cameras that cover the place are asked their cost, and only the cheapest takes a photo.
-- If it fails, the next one does. If none can, the LEFT JOIN still gives a row, with no photo.
-- With `order = 'any'`, one room's slow camera holds up no other room.
CREATE QUERY shots WITH (order = 'any') START atTime(22, 0, 0) STOP atTime(6, 0, 0) AS
SELECT s.location, best.id AS camera, best.photo
FROM sensor s LEFT JOIN camera c ON c.location = s.location AND c.covers
WHERE s.accel_x > 500
GROUP BY s.location
COLLAPSE (c.id, c.photo) INTO best USING c.cost ASC;

CREATE QUERY alerts AS
SELECT p.owner, s.location, m.id AS message
FROM shots s, phone p, mms m
WHERE p.on_call AND m.number = p.number AND m.body = 'Motion: ' || s.location AND m.photo = s.photo;

CREATE SINK alarms FROM shots USING mqtt WITH (topic = 'alarms/{location}');
