//! Twilio's Messages API.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::{Client, Response, StatusCode, Url, redirect, retry};
use serde::Deserialize;
use transom_sdk::{Call, CallError, Error, Host, OptionError, Options, Service, Text, Value};

use crate::message::{self, Message};

const API: &str = "https://api.twilio.com";
/// Well within an action's timeout, so that a message that never left is known not to have.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_ANSWER: usize = 64 << 10;

pub struct Sender {
    api: Url,
    label: String,
    account: Text,
    token: Text,
    from: Text,
    client: OnceLock<Result<Client, Error>>,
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
        let api = options.parsed_with("url", parse_api)?;
        let api = api.map_or_else(|| parse_api(API), Ok).map_err(OptionError::new)?;
        let is_hidden = options.is_secret("url");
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
            label: if is_hidden { "Twilio".into() } else { api.origin().ascii_serialization() },
            api,
            client: OnceLock::new(),
        })
    }

    fn client(&self) -> Result<&Client, Error> {
        let build = || {
            #[expect(
                deprecated,
                reason = "ring lacks post-quantum key exchange, but builds anywhere"
            )]
            let _ = rustls::crypto::ring::default_provider().install_default();
            let builder = Client::builder()
                .redirect(redirect::Policy::none())
                .retry(retry::never())
                // On a kept connection that the peer has closed, a message's fate would be unknown.
                .pool_max_idle_per_host(0)
                .connect_timeout(CONNECT_TIMEOUT);
            // A stand-in on plain HTTP is close by, and needs neither a proxy nor a CA bundle.
            let is_plain = self.api.scheme() == "http";
            let builder = if is_plain { builder.no_proxy().tls_certs_only([]) } else { builder };
            builder.build().map_err(|why| self.explain("cannot set up TLS for", why))
        };
        self.client.get_or_init(build).as_ref().map_err(Error::clone)
    }

    fn messages_url(&self) -> Url {
        let mut url = self.api.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["2010-04-01", "Accounts", &self.account, "Messages.json"]);
        }
        url
    }

    async fn form(&self, host: &dyn Host, call: &Call) -> Result<Vec<(&str, String)>, Error> {
        let Message { number, body, photo } = Message::of(call)?;
        let is_service = self.from.starts_with("MG") && self.from.len() == 34;
        let sender = if is_service { "MessagingServiceSid" } else { "From" };
        let mut form = vec![("To", number.to_owned()), (sender, self.from.to_string())];
        form.extend(body.map(|body| ("Body", body.to_owned())));
        if let Some(photo) = photo {
            form.push(("MediaUrl", host.publish(photo).await?));
        }
        Ok(form)
    }

    fn explain(&self, what: &str, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let causes = std::iter::successors(Some::<&dyn std::error::Error>(&error), |e| e.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        Error::new(format!("{what} {}: {cause}", self.label))
    }

    /// Twilio's messages can quote the request, and with it the options.
    fn refusal(&self, status: StatusCode, answer: Answer) -> Error {
        let code = answer.code.map(|code| format!(", error {code}")).unwrap_or_default();
        let mut words = answer.message.map(|words| format!(": {words}")).unwrap_or_default();
        for option in [&self.token, &self.account, &self.from] {
            words = words.replace(option.as_str(), "…");
        }
        let words: String = words.chars().filter(|c| !c.is_control()).take(240).collect();
        Error::new(format!("{} answered {status}{code}{words}", self.label))
    }
}

#[transom_sdk::async_trait]
impl Service for Sender {
    async fn call(&self, host: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let client = self.client().map_err(CallError::Unreachable)?;
        let form = self.form(&**host, call).await.map_err(CallError::Refused)?;
        let request = client.post(self.messages_url()).basic_auth(&self.account, Some(&self.token));
        let response = request.form(&form).send().await.map_err(|why| match why.is_connect() {
            true => CallError::Unreachable(self.explain("cannot reach", why)),
            false => CallError::Lost(self.explain("no answer from", why)),
        })?;
        let status = response.status();
        let answer = read(response).await.unwrap_or_default();
        match answer.sid {
            Some(id) if status.is_success() => Ok(message::accepted(call, Some(&id))),
            None if status == StatusCode::CREATED => Ok(message::accepted(call, None)),
            _ if status.is_client_error() => Err(CallError::Refused(self.refusal(status, answer))),
            _ => Err(CallError::Unclear(self.refusal(status, answer))),
        }
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        let answer = self.client()?.head(self.api.clone()).send().await;
        answer.map(drop).map_err(|why| self.explain("cannot reach", why))
    }

    fn address(&self) -> String {
        self.label.clone()
    }
}

fn parse_api(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| format!("expected a URL such as '{API}'"))
}

async fn read(mut response: Response) -> Option<Answer> {
    let mut body = Vec::new();
    while body.len() <= LARGEST_ANSWER
        && let Some(chunk) = response.chunk().await.ok()?
    {
        body.extend(chunk);
    }
    serde_json::from_slice(&body).ok()
}
