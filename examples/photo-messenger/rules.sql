-- A photo goes to phones by ntfy and by Telegram. Keep the service that you use, and delete the other.
-- The gateway uploads the photo, so it needs no open port.

CREATE SERVICE INTERFACE messenger {
  -- With RETRY, a message waits out an outage of its service, until it expires.
  ACTION send(recipient TEXT, body TEXT, photo BLOB) : (id TEXT) RETRY 3 EXPIRE 1 DAY
};

-- NTFY_URL is https://ntfy.sh, or your own server. A recipient is a topic, which anyone who knows its
-- name can read unless the server asks for a login. If it does, add token = env('NTFY_TOKEN').
CREATE SERVICE ntfy IMPLEMENTS messenger USING http WITH (
  url = env('NTFY_URL'), heartbeat = '1 minute',
  header."Priority" = 'high',
  send.method = 'PUT', send.path = '/{recipient}?message={body}', send.payload = '{photo}');

-- TELEGRAM_URL is https://api.telegram.org/botTOKEN, with your bot's token. A recipient is a chat's id.
-- Telegram refuses this request without a photo.
CREATE SERVICE telegram IMPLEMENTS messenger USING http WITH (
  url = env('TELEGRAM_URL'), heartbeat = '1 minute',
  ok_if = '$.ok',
  send.path = '/sendPhoto', send.format = 'multipart',
  send.payload = 'chat_id={recipient}&caption={body}&photo={photo}',
  send.id.path = '$.result.message_id');

CREATE VIRTUAL TABLE messages (recipient TEXT VIRTUAL, body TEXT VIRTUAL, photo BLOB VIRTUAL, id TEXT VIRTUAL)
BINDING PATTERNS FOR messages USING messenger { ACTION send(recipient, body, photo) : (id) };

CREATE TABLE people (name TEXT PRIMARY KEY, messenger TEXT, recipient TEXT);
INSERT INTO people VALUES ('guard', 'ntfy', 'change-this-topic'), ('caretaker', 'telegram', '1234567')
  ON CONFLICT DO NOTHING;

-- In night-surveillance, this is the query `shots`.
CREATE STREAM shots (location TEXT, photo BLOB);

CREATE QUERY alerts WITH (order = 'any') AS
SELECT p.name, s.location, m.id
FROM shots s, people p, messages m
WHERE m.service = p.messenger AND m.recipient = p.recipient
  AND m.body = 'Motion: ' || s.location AND m.photo = s.photo;
