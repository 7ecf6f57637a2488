-- Staff can set a room's damper by hand. After two hours its controller has it back.

CREATE STREAM requests (room TEXT, percent FLOAT) USING mqtt WITH (topic = 'dampers/{room}/override');

CREATE SERVICE INTERFACE positioner { ACTION adjust(percent FLOAT) : (in_effect BOOLEAN) };
-- Priority 10 outranks the controller's own program, and yields to an operator at 8.
CREATE SERVICE lab_damper IMPLEMENTS positioner
  USING bacnet WITH (interface = 'eth0', device = 1001, percent.at = 'analog-output 1', priority = 10)
  ATTRIBUTES (room = 'lab');
CREATE VIRTUAL TABLE damper (room TEXT, percent FLOAT VIRTUAL, in_effect BOOLEAN VIRTUAL)
BINDING PATTERNS FOR damper USING positioner { ACTION adjust(percent) : (in_effect) };

-- A room's latest request counts for two hours. One with no percentage ends the override at once.
CREATE QUERY overrides AS
SELECT room, last(coalesce(percent, -1)) AS percent FROM requests [RANGE 2 HOURS] GROUP BY room;

-- When the row leaves, KEEP releases priority 10. If the gateway is down then, it does so at its start.
CREATE QUERY overridden KEEP AS
SELECT d.room, d.percent, d.in_effect
FROM overrides o JOIN damper d ON d.room = o.room AND d.percent = o.percent
WHERE o.percent BETWEEN 0 AND 100;
