//! Twilio's Messages API.

use std::sync::Arc;

use reqwest::{StatusCode, Url};
use serde::Deserialize;
use transom_sdk::{Call, CallError, Error, Host, OptionError, Options, Service, Text, Value};

use crate::message::{self, Message};
use crate::web::{self, Provider};

const API: &str = "https://api.twilio.com";

pub struct Sender {
    api: Provider,
    account: Text,
    token: Text,
    from: Text,
    largest_photo: usize,
}

/// The fields that matter, of both an acceptance and a refusal.
#[derive(Default, Deserialize)]
struct Answer {
    sid: Option<String>,
    code: Option<u64>,
    message: Option<String>,
}

impl Sender {
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        let api = options.parsed_with("url", transom_web::parse_url)?;
        let api = api.map_or_else(|| transom_web::parse_url(API), Ok).map_err(OptionError::new)?;
        let api = Provider::new(api, options.is_secret("url").then_some("Twilio"), None);
        let largest_photo = message::largest_photo(options, 1_000_000)?;
        let mut required = |name, example| {
            options.required_with(name, example, |text| match text.trim() {
                "" => Err("it is empty"),
                text => Ok(Text::from(text)),
            })
        };
        Ok(Self {
            account: required("account", "AC…")?,
            token: required("token", "…")?,
            from: required("from", "+15555550100")?,
            api,
            largest_photo,
        })
    }

    fn messages_url(&self) -> Url {
        let mut url = self.api.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["2010-04-01", "Accounts", &self.account, "Messages.json"]);
        }
        url
    }

    async fn form(&self, host: &dyn Host, call: &Call) -> Result<Vec<(&str, String)>, Error> {
        let Message { number, body, photo } = Message::of(call, self.largest_photo).await?;
        let is_service = self.from.starts_with("MG") && self.from.len() == 34;
        let sender = if is_service { "MessagingServiceSid" } else { "From" };
        let mut form = vec![("To", number), (sender, self.from.to_string())];
        form.extend(body.map(|body| ("Body", body)));
        if let Some(photo) = photo {
            form.push(("MediaUrl", host.publish(&photo).await?));
        }
        Ok(form)
    }

    /// Twilio's messages can quote the request, and with it the options.
    fn refusal(&self, status: StatusCode, answer: Answer) -> Error {
        let code = answer.code.map(|code| format!(", error {code}")).unwrap_or_default();
        let mut words = answer.message.map(|words| format!(": {words}")).unwrap_or_default();
        for option in [&self.token, &self.account, &self.from] {
            words = words.replace(option.as_str(), "…");
        }
        let words: String = words.chars().filter(|c| !c.is_control()).take(240).collect();
        Error::new(format!("{} answered {status}{code}{words}", self.api.label))
    }
}

#[transom_sdk::async_trait]
impl Service for Sender {
    async fn call(&self, host: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let client = self.api.client().map_err(CallError::Unreachable)?;
        let form = self.form(&**host, call).await.map_err(CallError::Refused)?;
        let request = client.post(self.messages_url()).basic_auth(&self.account, Some(&self.token));
        let response = self.api.send(request.form(&form)).await?;
        let status = response.status();
        let answer: Answer = serde_json::from_slice(&web::read(response).await).unwrap_or_default();
        match answer.sid {
            Some(id) if status.is_success() => Ok(message::accepted(call, Some(&id))),
            None if status == StatusCode::CREATED => Ok(message::accepted(call, None)),
            _ if status.is_client_error() => Err(CallError::Refused(self.refusal(status, answer))),
            _ => Err(CallError::Unclear(self.refusal(status, answer))),
        }
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        self.api.ping().await
    }

    fn address(&self) -> String {
        self.api.label.clone()
    }
}
