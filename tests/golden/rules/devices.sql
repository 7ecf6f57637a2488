CREATE STREAM motion (place TEXT);

CREATE SERVICE INTERFACE cam {
  FUNCTION covers(place TEXT) : (yes BOOLEAN) CACHE 1 MINUTE
  FUNCTION cost(place TEXT)   : (seconds FLOAT)
  ACTION   shoot(place TEXT)  : (photo BLOB) AT LEAST ONCE
  ACTION   flash(place TEXT)  : (done BOOLEAN)
  EVENT    tampered           : (level FLOAT)
};

CREATE VIRTUAL TABLE camera (floor INTEGER, place TEXT VIRTUAL, covers BOOLEAN VIRTUAL,
                             cost FLOAT VIRTUAL, photo BLOB VIRTUAL, flashed BOOLEAN VIRTUAL)
BINDING PATTERNS FOR camera USING cam {
  FUNCTION covers(place) : (covers)
  FUNCTION cost(place)   : (cost)
  ACTION   shoot(place)  : (photo)
  ACTION   flash(place)  : (flashed)
};

CREATE TABLE wanted (room TEXT PRIMARY KEY, on BOOLEAN, note TEXT);

CREATE SERVICE INTERFACE switch {
  ACTION set(on BOOLEAN) : (done BOOLEAN) RETRY 2 EXPIRE 15 SECONDS
};

CREATE VIRTUAL TABLE relay (room TEXT, on BOOLEAN VIRTUAL, done BOOLEAN VIRTUAL)
BINDING PATTERNS FOR relay USING switch { ACTION set(on) : (done) };
