-- Run this from its own folder, after `mkdir switches && echo 0 > switches/hall-lamp`.

CREATE SERVICE INTERFACE switch {
  ACTION turn(wanted BOOLEAN) : (is_on BOOLEAN) AT LEAST ONCE
  EVENT  changed              : (is_on BOOLEAN)
};

CREATE DISCOVERY switches IMPLEMENTS switch
  USING program WITH (command = 'python3 switches.py switches', admit = 'auto');

CREATE VIRTUAL TABLE lamp (room TEXT, wanted BOOLEAN VIRTUAL, is_on BOOLEAN VIRTUAL)
BINDING PATTERNS FOR lamp USING switch {
  ACTION turn(wanted) : (is_on)
};

CREATE STREAM switched (room TEXT, is_on BOOLEAN) FROM EVENT switch.changed;

CREATE STREAM motion (room TEXT);

CREATE QUERY lights AS
SELECT l.service, l.is_on FROM motion m, lamp l WHERE l.room = m.room AND l.wanted = true;
