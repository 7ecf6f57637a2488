-- Column lists in any order
CREATE TABLE room (id INTEGER PRIMARY KEY, name VARCHAR(20), floor INT, area REAL);
CREATE TABLE "door list" ("Room Id" INTEGER, "select" TEXT, id INTEGER);
INSERT INTO room VALUES (1, 'hall', 0, 40.5), (2, 'lab', 1, 20.0), (3, 'it''s', 1, NULL);
INSERT INTO room (area, floor, id) VALUES (8, 2, 4), (NULL, NULL, 5);
INSERT INTO "door list" (id, "select", "Room Id") VALUES (1, 'north', 1), (2, NULL, 1), (9, 'south', NULL);
INSERT INTO "door list" ("Room Id", id) SELECT id, id + 10 FROM room WHERE floor = 1;
SELECT * FROM room ORDER BY id;
SELECT * FROM "door list" ORDER BY 3;

-- Comments, case and quoted names
select /* the key */ ID, Room.NAME from ROOM order by Id -- and no more
SELECT "door list"."Room Id", "select" AS "from", `id` FROM "door list" ORDER BY "id" DESC;
SELECT "r".* FROM room AS "r" ORDER BY r.id;
SELECT '--', '/* kept */', 1--1

-- Signs and parentheses
SELECT +id, -id, - -id, -+-id, id - -1, id * -2, -id * +id, -(-(id)), -7 / 2, -7 % 2 FROM room ORDER BY 1;
SELECT ((id)), (((id) + (1)) * (2)) FROM (room) WHERE ((((id > 1)) AND (NOT (floor = 2)))) ORDER BY (id);
SELECT * FROM ((SELECT id FROM room)) x WHERE id IN «((SELECT id FROM "door list"))¦(SELECT id FROM "door list")» ORDER BY id;
SELECT a.id, b.id FROM ((room a CROSS JOIN room b)) WHERE a.id + 3 = b.id ORDER BY 1;
SELECT floor, count(*) FROM room WHERE floor >= 0 GROUP BY (floor) ORDER BY ((floor));
SELECT DISTINCT(floor) FROM room ORDER BY floor NULLS FIRST;
«((SELECT 1)) UNION (SELECT 2)¦SELECT 1 UNION SELECT 2» ORDER BY 1 DESC;

-- ALL
SELECT ALL floor FROM room ORDER BY 1 NULLS LAST;
SELECT count(ALL floor), sum(ALL floor), min(ALL - floor), count(DISTINCT floor), avg(ALL area) FROM room;
SELECT floor FROM room UNION ALL SELECT ALL id FROM room ORDER BY floor DESC NULLS LAST LIMIT 4 OFFSET 1;

-- Joins
SELECT * FROM room JOIN "door list" USING (id) ORDER BY id;
SELECT id, room.id, d.id FROM room FULL OUTER JOIN "door list" d USING (id) ORDER BY 1;
SELECT * FROM room NATURAL LEFT JOIN "door list" ORDER BY id;
SELECT id, c.name FROM room a INNER JOIN room b USING (floor, id) JOIN room c USING (id) ORDER BY id;
SELECT count(*) FROM room a CROSS JOIN room b, room c LEFT JOIN room d ON c.id < d.id;
SELECT a.id, b.id FROM room a JOIN room b ON a.area = b.id * 4 ORDER BY 1;
SELECT a.id, d.id FROM room a LEFT JOIN (room b JOIN "door list" d ON b.id = d."Room Id") ON a.id = b.id ORDER BY 1, 2;
SELECT a.id, b.id FROM room a LEFT JOIN room b ON b.id = (SELECT min(id) FROM room WHERE id > a.id) ORDER BY 1;

-- GROUP BY and ORDER BY by alias, position or expression
SELECT floor + 1 AS level, count(*) n FROM room GROUP BY level ORDER BY n DESC, level NULLS LAST;
SELECT count(*), floor % 2 FROM room GROUP BY 2 ORDER BY 2 NULLS FIRST;
SELECT (floor + 1) * 2 FROM room GROUP BY floor + 1 ORDER BY max(id) DESC;
SELECT -id AS id FROM room ORDER BY id;
SELECT id AS floor, floor AS id FROM room ORDER BY floor DESC;
SELECT name FROM room ORDER BY -id LIMIT 2;
SELECT id AS n FROM room ORDER BY n % 2, n DESC;
SELECT floor, count(*) AS n FROM room GROUP BY floor, floor, 1 HAVING n > 1;
SELECT DISTINCT floor + 1 FROM room ORDER BY floor + 1 NULLS LAST;
SELECT DISTINCT count(*) FROM room GROUP BY floor ORDER BY count(*);
SELECT id, name FROM room GROUP BY id ORDER BY id;
SELECT 7 AS seven, count(*) FROM room GROUP BY seven;
SELECT id, id FROM room ORDER BY id LIMIT 0;
SELECT floor, (SELECT count(*) FROM room b WHERE b.floor < a.floor) FROM room a GROUP BY floor ORDER BY 1 NULLS LAST;
SELECT floor FROM room GROUP BY floor HAVING count(*) IN (SELECT id + 1 FROM room);
SELECT id FROM room a ORDER BY (SELECT count(*) FROM "door list" WHERE "Room Id" = a.id), id;

-- NULL in any place
SELECT NULL, NULL + 1, -NULL, +NULL, NULL * NULL, NULL || 'a', NOT NULL, NULL = NULL, NULL IS NULL, NULL / 2.0;
SELECT NULL AND false, NULL OR true, NULL IN (1), 1 IN (NULL, 1), 2 NOT IN (NULL, 1), NULL IN (NULL), NULL LIKE 'a', 'a' LIKE NULL;
SELECT 1 BETWEEN NULL AND 0, NULL BETWEEN 1 AND 2, CAST(NULL AS TEXT), coalesce(NULL, NULL), nullif(NULL, 1), nullif(1, NULL);
SELECT CASE NULL WHEN NULL THEN 1 ELSE NULL END, CASE WHEN NULL THEN NULL END, CASE 1 WHEN NULL THEN 1 ELSE 2 END;
SELECT abs(NULL), length(NULL), upper(NULL), round(NULL), substr('abc', NULL), NULL IS DISTINCT FROM NULL;
SELECT count(NULL), sum(NULL), min(NULL), max(NULL), avg(NULL), sum(DISTINCT NULL), count(*) FILTER (WHERE NULL) FROM room;
SELECT -max(NULL), min(NULL) + 1, sum(NULL) * 2, coalesce(max(NULL), 1), max(NULL) = 1, abs(NULL + NULL) FROM room;
SELECT id FROM room WHERE NULL;
SELECT count(*) FROM room HAVING NULL;
SELECT count(*) FROM room GROUP BY NULL;
SELECT id FROM room ORDER BY NULL, id;
SELECT a.id, b.id FROM room a LEFT JOIN room b ON NULL ORDER BY 1;
SELECT NULL UNION SELECT 1 UNION SELECT NULL ORDER BY 1 NULLS LAST;
SELECT NULL UNION ALL SELECT NULL UNION ALL SELECT 'a' ORDER BY 1 NULLS LAST;
SELECT NULL INTERSECT SELECT floor FROM room;
SELECT x + 1, x || 'a', (SELECT NULL) + 1, 1 IN (SELECT NULL), NULL IN (SELECT id FROM room WHERE false) FROM (SELECT NULL AS x) n;
WITH v (a, b) AS (VALUES (NULL, 1), (2.5, NULL)) SELECT b, a FROM v ORDER BY 1 NULLS LAST;

-- Subqueries whose two sides differ in type
SELECT id FROM room WHERE area IN (SELECT id * 4 FROM room) ORDER BY 1;
SELECT id, (SELECT count(*) FROM room b WHERE b.area = a.id * 4) FROM room a ORDER BY 1;
SELECT id FROM room a WHERE EXISTS (SELECT 1 FROM room b WHERE b.area / 4 = a.id) ORDER BY 1;

-- Changes
UPDATE room SET area = NULL, floor = floor + 1 WHERE (id IN (1, 2));
UPDATE room SET name = (SELECT max("select") FROM "door list" WHERE "Room Id" = room.id) WHERE name IS NOT NULL;
UPDATE room AS r SET floor = r.floor * 2 WHERE r.id = 2;
DELETE FROM room WHERE NOT EXISTS (SELECT * FROM "door list" d WHERE d."Room Id" = room.id);
DELETE FROM room AS r WHERE r.id = 3;
DELETE FROM room WHERE NULL;
SELECT * FROM room ORDER BY id;
