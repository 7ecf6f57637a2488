-- The fifteen fault conditions that ASHRAE Guideline 36 gives for an air handler with variable
-- volume. Any equipment that has a `fan_speed` is taken to be one.

CREATE TABLE ahu_defaults (setting TEXT PRIMARY KEY, value FLOAT);
INSERT INTO ahu_defaults VALUES
  ('supply_error', 1), ('return_error', 1), ('mixed_error', 3), ('outdoor_error', 3), ('coil_error', 1),
  ('fan_heat', 1), ('coil_fan_heat', 0), ('min_difference', 6),
  ('pressure_error', 25), ('speed_error', 5), ('share_error', 30), ('position_error', 1), ('min_damper', 20),
  ('max_changes', 7), ('start_minutes', 30), ('alarm_minutes', 30);

-- Other values for one air handler, or for all of them with the equipment '*'.
CREATE TABLE ahu_tuning (
  equipment TEXT, setting TEXT, value FLOAT NOT NULL CHECK (value >= 0),
  PRIMARY KEY (equipment, setting)
);

CREATE VIEW ahu_settings AS
SELECT equipment,
       max(value) FILTER (WHERE setting = 'supply_error') AS supply_error,
       max(value) FILTER (WHERE setting = 'return_error') AS return_error,
       max(value) FILTER (WHERE setting = 'mixed_error') AS mixed_error,
       max(value) FILTER (WHERE setting = 'outdoor_error') AS outdoor_error,
       max(value) FILTER (WHERE setting = 'coil_error') AS coil_error,
       max(value) FILTER (WHERE setting = 'fan_heat') AS fan_heat,
       max(value) FILTER (WHERE setting = 'coil_fan_heat') AS coil_fan_heat,
       max(value) FILTER (WHERE setting = 'min_difference') AS min_difference,
       max(value) FILTER (WHERE setting = 'pressure_error') AS pressure_error,
       max(value) FILTER (WHERE setting = 'speed_error') AS speed_error,
       max(value) FILTER (WHERE setting = 'share_error') AS share_error,
       max(value) FILTER (WHERE setting = 'position_error') AS position_error,
       max(value) FILTER (WHERE setting = 'min_damper') AS min_damper,
       max(value) FILTER (WHERE setting = 'max_changes') AS max_changes,
       max(value) FILTER (WHERE setting = 'start_minutes') AS start_minutes,
       max(value) FILTER (WHERE setting = 'alarm_minutes') AS alarm_minutes
FROM (SELECT l.equipment, d.setting, coalesce(own.value, common.value, d.value) AS value
      FROM point_list l CROSS JOIN ahu_defaults d
      LEFT JOIN ahu_tuning own ON own.equipment = l.equipment AND own.setting = d.setting
      LEFT JOIN ahu_tuning common ON common.equipment = '*' AND common.setting = d.setting
      WHERE l.role = 'fan_speed') AS chosen
GROUP BY equipment;

-- Measurements are averaged over five minutes. Commands and setpoints are the latest.
CREATE VIEW ahu_values AS
SELECT equipment,
       avg(value) FILTER (WHERE role = 'supply_temp') AS supply_temp,
       avg(value) FILTER (WHERE role = 'return_temp') AS return_temp,
       avg(value) FILTER (WHERE role = 'mixed_temp') AS mixed_temp,
       avg(value) FILTER (WHERE role = 'outdoor_temp') AS outdoor_temp,
       avg(value) FILTER (WHERE role = 'cooling_in_temp') AS cooling_in_temp,
       avg(value) FILTER (WHERE role = 'cooling_out_temp') AS cooling_out_temp,
       avg(value) FILTER (WHERE role = 'heating_in_temp') AS heating_in_temp,
       avg(value) FILTER (WHERE role = 'heating_out_temp') AS heating_out_temp,
       avg(value) FILTER (WHERE role = 'duct_pressure') AS duct_pressure,
       avg(value) FILTER (WHERE role = 'supply_flow') AS supply_flow,
       last(value, at) FILTER (WHERE role = 'supply_setpoint') AS supply_setpoint,
       last(value, at) FILTER (WHERE role = 'pressure_setpoint') AS pressure_setpoint,
       last(value, at) FILTER (WHERE role = 'min_outdoor_flow') AS min_outdoor_flow,
       last(value, at) FILTER (WHERE role = 'fan_speed') AS fan_speed,
       -- One that is not listed counts as shut. One that is listed and has no value stays NULL.
       CASE WHEN bool_or(role = 'outdoor_damper')
            THEN last(value, at) FILTER (WHERE role = 'outdoor_damper') ELSE 0 END AS outdoor_damper,
       CASE WHEN bool_or(role = 'heating_valve')
            THEN last(value, at) FILTER (WHERE role = 'heating_valve') ELSE 0 END AS heating_valve,
       CASE WHEN bool_or(role = 'cooling_valve')
            THEN last(value, at) FILTER (WHERE role = 'cooling_valve') ELSE 0 END AS cooling_valve
FROM samples [RANGE 5 MINUTES]
GROUP BY equipment;

-- The guideline's operating states, which the valves and the damper tell.
CREATE QUERY ahu_states AS
SELECT *,
       CASE WHEN coalesce(fan_speed, 0) <= position_error THEN 'off'
            WHEN heats AND NOT cools AND is_shut THEN 'heating'
            WHEN NOT heats AND NOT cools AND NOT is_shut THEN 'free cooling'
            WHEN cools AND NOT heats AND is_open THEN 'assisted cooling'
            WHEN cools AND NOT heats AND is_shut THEN 'cooling'
            ELSE 'other'
       END AS state
FROM (SELECT *,
             heating_valve > position_error AS heats,
             cooling_valve > position_error AS cools,
             outdoor_damper <= min_damper + position_error AS is_shut,
             outdoor_damper >= 100 - position_error AS is_open
      FROM looks, ahu_values JOIN ahu_settings USING (equipment)) AS positions;

CREATE VIEW ahu_changes AS
SELECT equipment, count(*) AS changes
FROM (SELECT equipment, state, lag(state) OVER (PARTITION BY equipment) AS before FROM ahu_states)
     [RANGE 1 HOUR] AS steps
WHERE state <> before AND 'off' NOT IN (state, before)
GROUP BY equipment;

-- An air handler is judged once its fan has run for `start_minutes`.
CREATE QUERY ahu AS
SELECT *, state <> 'off' AND minute - started >= start_minutes * 1 MINUTE AS is_judged
FROM (SELECT *, newest(minute, was_off) OVER (PARTITION BY equipment) AS started
      FROM (SELECT *, coalesce(lag(state) OVER (PARTITION BY equipment), 'off') = 'off' AS was_off
            FROM ahu_states) AS steps) AS runs
LEFT JOIN ahu_changes USING (equipment);

-- The error of a difference between two sensors.
CREATE FUNCTION joint_error(a FLOAT, b FLOAT) AS sqrt(a * a + b * b);

-- A condition is NULL, and so no fault, where a point that it needs is missing.
CREATE QUERY ahu_conditions AS
SELECT equipment, 'FC1' AS fault, 'Duct pressure is low with the fan at full speed' AS message,
       duct_pressure < pressure_setpoint - pressure_error AND fan_speed >= 99 - speed_error AS is_met
FROM ahu
UNION ALL
SELECT equipment, 'FC2', 'Mixed air is colder than both return and outdoor air',
       mixed_temp + mixed_error < return_temp - return_error
       AND mixed_temp + mixed_error < outdoor_temp - outdoor_error
FROM ahu
UNION ALL
SELECT equipment, 'FC3', 'Mixed air is warmer than both return and outdoor air',
       mixed_temp - mixed_error > return_temp + return_error
       AND mixed_temp - mixed_error > outdoor_temp + outdoor_error
FROM ahu
UNION ALL
SELECT equipment, 'FC4', 'The operating state changes too often', changes > max_changes
FROM ahu
UNION ALL
SELECT equipment, 'FC5', 'Supply air is colder than mixed air while heating',
       state = 'heating' AND supply_temp + supply_error <= mixed_temp - mixed_error + fan_heat
FROM ahu
UNION ALL
SELECT equipment, 'FC6', 'The share of outdoor air is far from its minimum',
       state IN ('heating', 'cooling') AND abs(return_temp - outdoor_temp) >= min_difference
       AND 100 * abs((mixed_temp - return_temp) / nullif(outdoor_temp - return_temp, 0)
                     - min_outdoor_flow / nullif(supply_flow, 0)) > share_error
FROM ahu
UNION ALL
SELECT equipment, 'FC7', 'Supply air is too cold with the heating valve wide open',
       state = 'heating' AND heating_valve >= 99 AND supply_temp < supply_setpoint - supply_error
FROM ahu
UNION ALL
SELECT equipment, 'FC8', 'Supply air differs from mixed air with both valves shut',
       state = 'free cooling'
       AND abs(supply_temp - fan_heat - mixed_temp) > joint_error(supply_error, mixed_error)
FROM ahu
UNION ALL
SELECT equipment, 'FC9', 'Outdoor air is too warm for free cooling alone',
       state = 'free cooling' AND outdoor_temp - outdoor_error > supply_setpoint - fan_heat + supply_error
FROM ahu
UNION ALL
SELECT equipment, 'FC10', 'Mixed air differs from outdoor air with the damper wide open',
       state = 'assisted cooling' AND abs(mixed_temp - outdoor_temp) > joint_error(mixed_error, outdoor_error)
FROM ahu
UNION ALL
SELECT equipment, 'FC11', 'The coil cools though outdoor air is cold enough',
       state = 'assisted cooling' AND outdoor_temp + outdoor_error < supply_setpoint - fan_heat - supply_error
FROM ahu
UNION ALL
SELECT equipment, 'FC12', 'Supply air is warmer than mixed air while cooling',
       state IN ('assisted cooling', 'cooling')
       AND supply_temp - supply_error - fan_heat >= mixed_temp + mixed_error
FROM ahu
UNION ALL
SELECT equipment, 'FC13', 'Supply air is too warm with the cooling valve wide open',
       state IN ('assisted cooling', 'cooling') AND cooling_valve >= 99
       AND supply_temp > supply_setpoint + supply_error
FROM ahu
UNION ALL
SELECT equipment, 'FC14', 'The cooling coil cools with its valve shut',
       state IN ('heating', 'free cooling')
       AND cooling_in_temp - cooling_out_temp >= joint_error(coil_error, coil_error) + coil_fan_heat
FROM ahu
UNION ALL
SELECT equipment, 'FC15', 'The heating coil heats with its valve shut',
       state IN ('free cooling', 'assisted cooling', 'cooling')
       AND heating_out_temp - heating_in_temp >= joint_error(coil_error, coil_error) + coil_fan_heat
FROM ahu;

CREATE QUERY ahu_checks AS
SELECT equipment, fault, message, is_met AND is_judged AS is_met, alarm_minutes AS minutes
FROM ahu_conditions JOIN ahu [PARTITION BY equipment ROWS 1 RANGE 1 HOUR] USING (equipment);
