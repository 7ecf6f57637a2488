CREATE QUERY latest AS SELECT room, co2, damp FROM air [PARTITION BY room ROWS 1];
CREATE QUERY fans KEEP AS
SELECT f.done FROM latest l JOIN fan f ON f.room = l.room AND f.on = (co2 > 1000 OR damp > 70);
