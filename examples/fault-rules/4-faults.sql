-- A condition is a fault once it has been met at every look for its `minutes`.

CREATE QUERY verdicts AS
SELECT equipment, fault, message,
       look - coalesce(newest(look, is_met IS NOT TRUE) OVER (PARTITION BY equipment, fault), 0) > minutes AS stands
FROM (SELECT *, row_number() OVER (PARTITION BY equipment, fault) AS look
      FROM (SELECT * FROM ahu_checks UNION ALL SELECT * FROM sensor_checks) AS checks) AS numbered;

-- Only what the latest look has checked is listed, so a fault leaves with its point's row in the spreadsheet.
CREATE VIEW faults AS
SELECT equipment, fault, message
FROM verdicts [PARTITION BY equipment, fault ROWS 1 RANGE 30 DAYS] v
JOIN looks [ROWS 1] ON looks.minute = v.at
WHERE stands;

-- What keeps a rule from working: most often a slip in a spreadsheet.
CREATE VIEW gaps AS
SELECT equipment, role AS name, 'has no value, or a unit that is not known' AS problem
FROM points WHERE value IS NULL
UNION ALL
SELECT equipment, role, 'is a role that no rule reads' FROM point_list
WHERE (equipment, replace(role, '_reference', '')) NOT IN (SELECT equipment, role FROM sensor_limits)
  AND role NOT IN ('fan_speed', 'heating_valve', 'cooling_valve', 'outdoor_damper', 'supply_setpoint',
                   'pressure_setpoint', 'supply_flow', 'min_outdoor_flow', 'cooling_in_temp',
                   'cooling_out_temp', 'heating_in_temp', 'heating_out_temp')
UNION ALL
SELECT equipment, setting, 'is not a setting' FROM ahu_tuning
WHERE setting NOT IN (SELECT setting FROM ahu_defaults)
UNION ALL
SELECT equipment, name, 'is tuned for equipment that is not in the point list'
FROM (SELECT equipment, setting AS name FROM ahu_tuning UNION SELECT equipment, role FROM sensor_tuning) AS tuned
WHERE equipment <> '*' AND equipment NOT IN (SELECT equipment FROM point_list);

-- The broker keeps a message for each fault, and drops it when the fault clears.
CREATE SINK reports FROM faults USING mqtt WITH (topic = 'faults/{equipment}/{fault}', retain = true);
