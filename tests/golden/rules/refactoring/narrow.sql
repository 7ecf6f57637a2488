CREATE QUERY latest AS SELECT room, co2 FROM air [PARTITION BY room ROWS 1];
CREATE QUERY fans KEEP AS SELECT f.done FROM latest l JOIN fan f ON f.room = l.room AND f.on = (co2 > 1000);
