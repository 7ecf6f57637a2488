-- Lists the places that no live camera covers.

CREATE TABLE places (place TEXT PRIMARY KEY);
INSERT INTO places VALUES ('hall'), ('vault'), ('yard');

CREATE SERVICE INTERFACE cameraInterface {
  FUNCTION checkCoverage(target TEXT) : (status BOOLEAN) RETRY 3
};
CREATE DISCOVERY cameras IMPLEMENTS cameraInterface USING coap WITH (match = 'kind=camera');
CREATE VIRTUAL TABLE camera (location TEXT VIRTUAL, covers BOOLEAN VIRTUAL)
BINDING PATTERNS FOR camera USING cameraInterface { FUNCTION checkCoverage(location) : (covers) };

-- Each camera is asked about each place once, when it appears. Its answers leave with it.
CREATE QUERY covered AS
SELECT p.place FROM places p JOIN camera c ON c.location = p.place AND c.covers;

-- HELD FOR gives a camera a minute to boot.
CREATE QUERY blind AS
SELECT place FROM places ANTI JOIN covered USING (place) HELD FOR 1 MINUTE;

CREATE SINK faults FROM blind USING mqtt WITH (topic = 'blind/{place}', retain = true);
