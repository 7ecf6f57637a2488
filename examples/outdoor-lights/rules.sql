-- Outdoor lamps burn while it is dark, except in the hours that each zone is given to rest.

CREATE SERVICE INTERFACE light { ACTION switch(on BOOLEAN) : (done BOOLEAN) };
CREATE DISCOVERY lights IMPLEMENTS light USING coap WITH (match = 'kind=lamp');
CREATE VIRTUAL TABLE lamp (zone TEXT, on BOOLEAN VIRTUAL, done BOOLEAN VIRTUAL)
BINDING PATTERNS FOR lamp USING light { ACTION switch(on) : (done) };

-- A zone with no row here is lit all night. The INSERT only seeds it, so staff can change it:
--   transom sql "UPDATE curfews SET since = '22:30' WHERE zone = 'garden'"
CREATE TABLE curfews (zone TEXT PRIMARY KEY, since TIME NOT NULL, till TIME NOT NULL);
INSERT INTO curfews VALUES ('garden', '23:00', '06:00') ON CONFLICT DO NOTHING;

-- The building is in Paris. Dusk is taken to be a quarter of an hour after sunset.
CREATE QUERY sky AS
SELECT now() < sunrise(current_date, 48.85, 2.35) - 15 MINUTES
    OR now() >= sunset(current_date, 48.85, 2.35) + 15 MINUTES AS is_dark;

CREATE QUERY lighting KEEP AS
SELECT l.zone, l.on, l.done FROM lamp l, sky
WHERE l.on = (is_dark AND l.zone NOT IN (SELECT zone FROM curfews WHERE during(since, till)));
