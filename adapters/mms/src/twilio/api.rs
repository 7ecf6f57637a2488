//! The two requests that are made of the API: to send a message, and to ask how it is doing.

use std::fmt;

use reqwest::{RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use transom_sdk::{Blob, CallError, Error, OptionError, Options, Text};

use crate::web::{self, Provider};

const TWILIO: &str = "https://api.twilio.com";

pub struct Api {
    pub provider: Provider,
    account: Text,
    /// The account's SID and auth token, or an API key's SID and secret.
    login: (Text, Text),
    from: Text,
}

/// A message to send.
#[derive(Clone, Copy)]
pub struct Draft<'a> {
    pub to: &'a str,
    pub body: Option<&'a str>,
    pub media_url: Option<&'a str>,
}

/// Why a request came to nothing.
pub struct Failure {
    /// The status of the answer, if there was one.
    pub status: Option<StatusCode>,
    pub error: CallError,
}

/// The fields that matter, of both a message and a refusal.
#[derive(Default, Deserialize)]
pub struct Answer {
    pub sid: Option<String>,
    /// A message has a word here, and a refusal a number.
    #[serde(default)]
    status: serde_json::Value,
    #[serde(alias = "error_code")]
    code: Option<serde_json::Value>,
    #[serde(alias = "error_message")]
    message: Option<String>,
}

impl Api {
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        let url = options.parsed_with("url", transom_web::parse_url)?;
        let url =
            url.map_or_else(|| transom_web::parse_url(TWILIO), Ok).map_err(OptionError::new)?;
        let provider = Provider::new(url, options.is_secret("url").then_some("Twilio"), None);
        let has_key = options.has("api_key") || options.has("api_secret");
        if has_key && options.has("token") {
            return Err(OptionError::invalid("token", "give either a token or an API key"));
        }
        options.also_known(&["api_key", "api_secret"]);
        let mut required = |name, example| {
            options.required_with(name, example, |text| match text.trim() {
                "" => Err("it is empty"),
                text => Ok(Text::from(text)),
            })
        };
        let account = required("account", "AC…")?;
        let login = match has_key {
            true => (required("api_key", "SK…")?, required("api_secret", "…")?),
            false => (account.clone(), required("token", "…")?),
        };
        Ok(Self { provider, account, login, from: required("from", "+15555550100")? })
    }

    /// Letters and digits that tell this sender from others, and give no option away.
    pub fn fingerprint(&self) -> String {
        let sender = format!("{} {} {}", self.provider.url, self.account, self.from);
        Blob::new(sender).digest().to_string().chars().take(12).collect()
    }

    /// Hands a message over, and gives its SID.
    pub async fn create(&self, draft: Draft<'_>) -> Result<Option<String>, Failure> {
        let is_service = self.from.starts_with("MG") && self.from.len() == 34;
        let sender = if is_service { "MessagingServiceSid" } else { "From" };
        let mut form = vec![("To", draft.to), (sender, &self.from)];
        form.extend(draft.body.map(|body| ("Body", body)));
        form.extend(draft.media_url.map(|url| ("MediaUrl", url)));
        let request = self.client()?.post(self.url(&["Messages.json"])).form(&form);
        match self.send(request).await? {
            (status, Answer { sid: sid @ Some(_), .. }) if status.is_success() => Ok(sid),
            (StatusCode::CREATED, _) => Ok(None),
            (status, answer) => Err(self.refusal(status, &answer)),
        }
    }

    /// The present state of a message.
    pub async fn fetch(&self, sid: &str) -> Result<Answer, Failure> {
        let request = self.client()?.get(self.url(&["Messages", &format!("{sid}.json")]));
        match self.send(request).await? {
            (status, answer) if status.is_success() && answer.status.is_string() => Ok(answer),
            (status, answer) => Err(self.refusal(status, &answer)),
        }
    }

    /// ", error CODE: words". Twilio's words can quote the request, and with it the options.
    pub fn cause(&self, answer: &Answer) -> String {
        let code = answer.code.as_ref().map(|code| format!(", error {code}"));
        let words = answer.message.as_ref().map(|words| format!(": {words}"));
        let mut cause: String = code.into_iter().chain(words).collect();
        for option in [&self.login.1, &self.login.0, &self.account, &self.from] {
            cause = cause.replace(option.as_str(), "…");
        }
        cause.chars().filter(|c| !c.is_control()).take(240).collect()
    }

    fn client(&self) -> Result<&reqwest::Client, CallError> {
        self.provider.client().map_err(CallError::Unreachable)
    }

    fn url(&self, resource: &[&str]) -> Url {
        let mut url = self.provider.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["2010-04-01", "Accounts", &self.account]).extend(resource);
        }
        url
    }

    async fn send(&self, request: RequestBuilder) -> Result<(StatusCode, Answer), CallError> {
        let (user, password) = &self.login;
        let response = self.provider.send(request.basic_auth(user, Some(password))).await?;
        let status = response.status();
        Ok((status, serde_json::from_slice(&web::read(response).await).unwrap_or_default()))
    }

    fn refusal(&self, status: StatusCode, answer: &Answer) -> Failure {
        let why = format!("{} answered {status}{}", self.provider.label, self.cause(answer));
        let outcome = match status {
            _ if transom_web::is_busy(status) => CallError::Unreachable,
            _ if status.is_client_error() => CallError::Refused,
            _ => CallError::Unclear,
        };
        Failure { status: Some(status), error: outcome(Error::new(why)) }
    }
}

impl Answer {
    /// A message's status, such as `queued`.
    pub fn status(&self) -> &str {
        self.status.as_str().unwrap_or_default()
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        Self { status: None, error }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}
