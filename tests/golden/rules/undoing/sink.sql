CREATE SINK mirror FROM rooms USING mqtt WITH (topic = 'rooms/{room}');
