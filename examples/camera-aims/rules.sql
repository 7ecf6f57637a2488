-- Forty pan/tilt cameras know nothing of places. A spreadsheet says how each looks at which, and each
-- upload takes the place of the last:
--   curl -T aims.csv http://127.0.0.1:7420/v1/tables/aims/rows

CREATE STREAM motion (place TEXT) USING mqtt WITH (topic = 'motion/{place}');

CREATE TABLE aims (camera TEXT, place TEXT, pan FLOAT, tilt FLOAT, zoom FLOAT,
                   PRIMARY KEY (camera, place));

CREATE SERVICE INTERFACE head {
  FUNCTION position() : (pan FLOAT, tilt FLOAT, zoom FLOAT)
  ACTION   shoot(pan FLOAT, tilt FLOAT, zoom FLOAT) : (photo BLOB) AT LEAST ONCE
};
CREATE DISCOVERY heads IMPLEMENTS head USING onvif WITH (user = 'guard', password = env('CAMERA_PASSWORD'));

CREATE VIRTUAL TABLE camera (
  name TEXT,   -- as set in the camera, or by ADMIT SERVICE … ATTRIBUTES (name = 'cam-07')
  now_pan FLOAT VIRTUAL, now_tilt FLOAT VIRTUAL, now_zoom FLOAT VIRTUAL,
  pan FLOAT VIRTUAL, tilt FLOAT VIRTUAL, zoom FLOAT VIRTUAL, photo BLOB VIRTUAL
)
BINDING PATTERNS FOR camera USING head {
  FUNCTION position()             : (now_pan, now_tilt, now_zoom)
  ACTION   shoot(pan, tilt, zoom) : (photo)
};

-- Of the cameras that have an aim for the place, the one with the least way to turn takes the photo.
-- With `order = 'any'`, one place's slow camera holds up no other place.
CREATE QUERY shots WITH (order = 'any') AS
SELECT m.place, best.camera, best.photo
FROM motion m
JOIN aims a ON a.place = m.place
JOIN camera c ON c.name = a.camera AND c.pan = a.pan AND c.tilt = a.tilt AND c.zoom = a.zoom
GROUP BY m.place
COLLAPSE (a.camera, c.photo) INTO best
USING greatest(abs(c.now_pan - a.pan), abs(c.now_tilt - a.tilt));

-- A name in the spreadsheet that is mistyped, or whose camera is down or not yet admitted.
CREATE QUERY missing AS
SELECT DISTINCT camera FROM aims
WHERE camera NOT IN (SELECT name FROM camera WHERE name IS NOT NULL)
HELD FOR 5 MINUTES;

CREATE SINK photos FROM shots USING mqtt WITH (topic = 'photos/{place}', payload = '{photo}');
