-- A patient's pulse leaves the safe range, and the ward is told where they were last seen.
-- The scenario is from section 4.2.1 of the report on AQL. See docs/aql.md.

CREATE STREAM vitals (patient INTEGER, pulse INTEGER) USING mqtt WITH (topic = 'vitals/{patient}');
CREATE STREAM sightings (patient INTEGER, antenna TEXT) USING mqtt WITH (topic = 'rfid/{antenna}');

CREATE QUERY ward AS AQL $$
  vitals, sightings :
    $1.Filter(pulse <= 60 or pulse >= 160),
    Join(Predicate = '$1.patient = $2.patient',
         Window1(size = '1s', partition = 'patient'),
         Window2(size = '1', partition = 'patient')),
    Map(patient, pulse, antenna)
  : at_risk
$$;

CREATE SINK pager FROM at_risk USING mqtt WITH (topic = 'alarms/patients/{patient}');
