-- Reports a door that more people went through than showed a badge. A counter above the door says `pass` for each person.

CREATE STREAM door (name TEXT, what TEXT, card INTEGER) USING mqtt WITH (topic = 'doors/{name}');

-- A match runs from a badge to the closing of its door. Those who follow may show badges of their own.
CREATE QUERY tailgating AS
SELECT name, card, badges, passes FROM door MATCH_RECOGNIZE (
  PARTITION BY name
  MEASURES FIRST(badge.card) AS card, count(badge.*) AS badges, count(pass.*) AS passes
  PATTERN (badge (badge | pass | other)*? closed) WITHIN 2 MINUTES
  DEFINE badge AS what = 'badge', pass AS what = 'pass', closed AS what = 'closed')
WHERE passes > badges;

CREATE SINK reports FROM tailgating USING mqtt WITH (topic = 'tailgating/{name}');
