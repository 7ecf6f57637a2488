CREATE TABLE doors (door TEXT PRIMARY KEY, open BOOLEAN PATH '$.contact.open')
  USING mqtt WITH (topic = 'doors/{door}');
CREATE TABLE notes (note TEXT);
CREATE QUERY left_open AS SELECT ISTREAM door FROM doors WHERE open HELD FOR 5 MINUTES;
CREATE SERVICE INTERFACE chime { ACTION ring(door TEXT) : (done BOOLEAN) };
CREATE SERVICE bell IMPLEMENTS chime USING http WITH (url = env('BELL'), ring.path = '/ring');
CREATE VIRTUAL TABLE bells (door TEXT VIRTUAL, done BOOLEAN VIRTUAL)
BINDING PATTERNS FOR bells USING chime { ACTION ring(door) : (done) };
CREATE QUERY rung AS SELECT b.done FROM left_open l JOIN bells b USING (door);
CREATE SINK pager FROM left_open USING mqtt WITH (topic = 'alarms/{door}', payload = '{door} is open');
