-- Reads Dragino's LHT65 thermometers from the MQTT server of The Things Stack, with no decoder there.

CREATE STREAM uplinks (
  application TEXT,
  device TEXT,
  port INTEGER PATH '$.uplink_message.f_port',
  payload TEXT PATH '$.uplink_message.frm_payload'
) USING mqtt WITH (topic = 'v3/{application}/devices/{device}/up');

-- A reading is 11 bytes on port 2, with the most significant of each number first:
--   0-1  the battery: two bits of status, then millivolts
--   2-3  hundredths of a degree, signed
--   4-5  tenths of a percent of humidity
--   6    what is plugged in: 1 is a temperature probe
--   7-8  the probe's hundredths of a degree, or 0x7FFF if it does not answer
-- For a sensor that sends the least significant first, write get_int(bytes, 2, 2, 'little').
CREATE QUERY climate AS
SELECT device,
       (get_uint(bytes, 0, 2) & 0x3FFF) / 1000.0 AS volts,
       get_int(bytes, 2, 2) / 100.0 AS celsius,
       get_uint(bytes, 4, 2) / 10.0 AS humidity,
       CASE get_byte(bytes, 6) WHEN 1 THEN nullif(get_int(bytes, 7, 2), 0x7FFF) / 100.0 END AS probe
FROM (SELECT device, decode(payload, 'base64') AS bytes FROM uplinks WHERE port = 2) AS frames
WHERE length(bytes) = 11;

CREATE SINK readings FROM climate USING mqtt WITH (topic = 'climate/{device}');
