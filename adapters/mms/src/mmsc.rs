//! A carrier's MMSC, spoken to as a phone does.

use std::sync::Arc;

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderValue, USER_AGENT};
use transom_sdk::{Call, CallError, Error, Host, OptionError, Options, Service, Value, excerpt};

use crate::message::{self, Message};
use crate::pdu::{self, Confirmation, MEDIA_TYPE};
use crate::web::{self, Provider};

pub struct Sender {
    mmsc: Provider,
    from: Option<String>,
    user_agent: HeaderValue,
    largest_photo: usize,
}

impl Sender {
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        let url =
            options.required_with("url", "http://mmsc.example/mms", transom_web::parse_url)?;
        let alias = options.is_secret("url").then_some("the MMSC");
        Ok(Self {
            mmsc: Provider::new(url, alias, options.parsed_with("proxy", transom_web::parse_url)?),
            from: options.parsed_with("from", phone_number)?,
            user_agent: options
                .parsed("user_agent")?
                .unwrap_or(HeaderValue::from_static("Transom")),
            largest_photo: message::largest_photo(options, 280_000)?,
        })
    }
}

#[transom_sdk::async_trait]
impl Service for Sender {
    async fn call(&self, _: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let message = Message::of(call, self.largest_photo).await.map_err(CallError::Refused)?;
        let to = phone_number(&message.number).map_err(CallError::Refused)?;
        let transaction = message::reference(call);
        let request =
            self.mmsc.client().map_err(CallError::Unreachable)?.post(self.mmsc.url.clone());
        let request = request.header(CONTENT_TYPE, MEDIA_TYPE).header(ACCEPT, MEDIA_TYPE);
        let body = pdu::request(&transaction, self.from.as_deref(), &to, &message);
        let response =
            self.mmsc.send(request.header(USER_AGENT, &self.user_agent).body(body)).await?;

        let status = response.status();
        let said = |what: String| Error::new(format!("{} answered {what}", self.mmsc.label));
        let answer = pdu::confirmation(&web::read(response).await);
        match answer.filter(|it| it.transaction.as_ref().is_none_or(|own| *own == transaction)) {
            Some(Confirmation { status: 0x80, id, .. }) => {
                Ok(message::accepted(call, id.as_deref()))
            }
            // Partial success, of a message with one recipient.
            Some(Confirmation { status: 0xC4, .. }) => {
                Err(CallError::Unclear(said("that it sent a part".into())))
            }
            Some(Confirmation { status, .. }) => Err(CallError::Refused(said(format!(
                "that {} (status {status:#04X})",
                refusal(status)
            )))),
            None if transom_web::is_busy(status) => {
                Err(CallError::Unreachable(said(status.to_string())))
            }
            None if status.is_client_error() => Err(CallError::Refused(said(status.to_string()))),
            None => Err(CallError::Unclear(said(format!("{status}, with no M-Send.conf")))),
        }
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        self.mmsc.ping().await
    }

    fn address(&self) -> String {
        self.mmsc.label.clone()
    }
}

fn refusal(status: u8) -> &'static str {
    match status {
        0x82 | 0xE1 => "the service is denied",
        0x83 | 0xE2 => "the message is corrupt",
        0x84 | 0xC1 | 0xE3 => "an address is wrong",
        0x87 | 0xE5 => "it does not accept the content",
        0xEB => "there is no credit",
        0x86 | 0xC0..=0xDF => "it cannot send for now",
        _ => "it will not send",
    }
}

/// Without the spaces, dashes and brackets that people write.
fn phone_number(text: &str) -> Result<String, Error> {
    let number = text.replace([' ', '-', '.', '(', ')'], "");
    let digits = number.strip_prefix('+').unwrap_or(&number);
    match (3..=20).contains(&digits.len()) && digits.bytes().all(|digit| digit.is_ascii_digit()) {
        true => Ok(number),
        false => Err(Error::new(format!("`{}` is not a phone number", excerpt(text)))),
    }
}
