-- Asks each thermometer every five minutes, and publishes the readings that have changed.

CREATE SERVICE INTERFACE probe { FUNCTION read() : (celsius FLOAT) };
CREATE DISCOVERY probes IMPLEMENTS probe USING coap WITH (match = 'kind=thermometer');
CREATE VIRTUAL TABLE thermometer (room TEXT, celsius FLOAT VIRTUAL)
BINDING PATTERNS FOR thermometer USING probe { FUNCTION read() : (celsius) };

CREATE QUERY polled AS SELECT t.room, t.celsius FROM every(5 MINUTES), thermometer t;

CREATE QUERY changes AS SELECT ISTREAM room, celsius FROM polled [PARTITION BY room ROWS 1];

CREATE SINK climate FROM changes USING mqtt WITH (topic = 'climate/{room}', retain = true);
