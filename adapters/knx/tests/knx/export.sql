-- The latest value of each address. These are read from the bus.
CREATE TABLE knx_values (address TEXT PRIMARY KEY, name TEXT, value FLOAT, text TEXT)
  USING knx WITH (url = 'knx://127.0.0.1', points = '
    1/1/2 1.011 Lamp status
    1/2/2 5.001 Wert RM
    17/1/3 9 Lab Temperature
    17/2/3 9.001 Hall Temperature
  ');

-- These may be commands, so they are only heard. Move sensors to knx_values.
CREATE TABLE knx_heard (address TEXT PRIMARY KEY, name TEXT, value FLOAT, text TEXT)
  USING knx WITH (url = 'knx://127.0.0.1', read = false, points = '
    2/0/1 1.001 Porter''s "bell"; front
  ');

-- Commands from buttons and other devices. These are never read.
CREATE STREAM knx_commands (address TEXT, name TEXT, value FLOAT, sender TEXT)
  USING knx WITH (url = 'knx://127.0.0.1', points = '
    1/1/1 1.001 Lamp on/off
    1/2/1 5.001 Wert
    1/2/3 3.007 Dimmen
  ');

CREATE SERVICE INTERFACE knx_switch { ACTION turn(state BOOLEAN) : (done BOOLEAN) };
CREATE SERVICE "Lamp on/off" IMPLEMENTS knx_switch
  USING knx WITH (url = 'knx://127.0.0.1', state.at = '1/1/1 1.001 state 1/1/2');
CREATE SERVICE "Porter's ""bell""; front" IMPLEMENTS knx_switch
  USING knx WITH (url = 'knx://127.0.0.1', state.at = '2/0/1 1.001');

CREATE SERVICE INTERFACE knx_level { ACTION set(percent FLOAT) : (done BOOLEAN) };
CREATE SERVICE "Wert" IMPLEMENTS knx_level
  USING knx WITH (url = 'knx://127.0.0.1', percent.at = '1/2/1 5.001 state 1/2/2');

-- Left out: 2/0/2 Lock: it is encrypted by KNX Data Secure, which is not supported
-- Left out: 2/0/3 Spare: it has no type
-- Left out: 2/0/4 Counter: type 5 leaves the scale open: 5.001 is a percentage, 5.003 an angle and 5.010 a count
