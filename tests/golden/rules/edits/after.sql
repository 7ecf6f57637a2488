CREATE TABLE doors (door TEXT PRIMARY KEY, open BOOLEAN PATH '$.open', battery INTEGER)
  USING mqtt WITH (topic = 'doors/{door}');
CREATE QUERY left_open AS SELECT ISTREAM door FROM doors WHERE open HELD FOR 10 MINUTES;
CREATE SERVICE INTERFACE chime { ACTION ring(door TEXT) : (done BOOLEAN) };
CREATE SERVICE bell IMPLEMENTS chime USING http WITH (url = env('BELL'), ring.path = '/ring');
CREATE VIRTUAL TABLE bells (door TEXT VIRTUAL, done BOOLEAN VIRTUAL)
BINDING PATTERNS FOR bells USING chime { ACTION ring(door) : (done) };
CREATE QUERY rung AS SELECT b.done FROM left_open l JOIN bells b USING (door);
CREATE SINK pager FROM left_open USING mqtt WITH (topic = 'alarms/{door}', payload = '{door} is open');
CREATE SINK mirror FROM doors USING http WITH (url = 'http://192.0.2.1/doors/{door}?v=1');
