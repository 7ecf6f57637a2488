-- A room's fan starts above 1000 ppm of CO2 and stops below 800, even if its relay reboots.

CREATE STREAM air (room TEXT, co2 INTEGER) USING mqtt WITH (topic = 'air/{room}');

CREATE SERVICE INTERFACE relay { ACTION switch(on BOOLEAN) : (done BOOLEAN) };
CREATE DISCOVERY relays IMPLEMENTS relay USING coap WITH (match = 'kind=fan');
CREATE VIRTUAL TABLE fan (room TEXT, on BOOLEAN VIRTUAL, done BOOLEAN VIRTUAL)
BINDING PATTERNS FOR fan USING relay { ACTION switch(on) : (done) };

-- Between the two thresholds a latch stays as it was, so the fan does not chatter.
CREATE QUERY demand AS
SELECT room, latch(co2 > 1000, co2 < 800) OVER (PARTITION BY room) AS is_stuffy FROM air;

-- KEEP sends the action until it works, and again when the relay returns. EVERY also covers a
-- reboot that was too quick to notice.
CREATE QUERY fans KEEP EVERY 15 MINUTES AS
SELECT f.room, f.on, f.done
FROM demand [PARTITION BY room ROWS 1] d JOIN fan f ON f.room = d.room AND f.on = d.is_stuffy;
