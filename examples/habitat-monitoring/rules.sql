-- Where does an animal go to recover? Its places from 10 to 12 minutes after it was last stressed.
-- The scenario is from section 4.2.2 of the report on AQL. See docs/aql.md.

CREATE STREAM skin (conductance FLOAT) USING mqtt WITH (topic = 'collar/skin');
CREATE STREAM body (celsius FLOAT) USING mqtt WITH (topic = 'collar/body');
CREATE STREAM tracker (place TEXT) USING mqtt WITH (topic = 'collar/place');

CREATE QUERY habitat AS AQL $$
  (skin, body, tracker, TIME : $1.Filter(conductance > 8), $2.Filter(celsius > 38), Merge()) AS stress,
  (tracker, TIME : Merge()) AS whereabouts :
    Window(1),
    Join($2.TIME - $1.TIME > 10min && $2.TIME - $1.TIME < 12min),
    Map(stressed_in = stress.place, resting_in = whereabouts.place)
  : recovery
$$;
