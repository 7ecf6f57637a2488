-- The account that sends the messages. MMS_URL is https://api.twilio.com, or the address of
-- `transom sim carrier`. The provider fetches each photo from the gateway's --public-url.
CREATE SERVICE carrier IMPLEMENTS messenger USING twilio WITH (
  url = env('MMS_URL'),
  account = env('MMS_ACCOUNT'),
  token = env('MMS_TOKEN'),
  from = '+15555550100'
);
