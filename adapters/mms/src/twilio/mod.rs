//! Twilio's Messages API, which fetches a photo from a link.

mod api;
mod delivery;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::{StatusCode, Url};
use transom_sdk::{Blob, Call, CallError, Error, Host, Interface, OptionError, Options};
use transom_sdk::{Service, ServiceLink, Text, Type, Value};

use self::api::{Api, Draft, Failure};
use self::delivery::{Accepted, Deliveries};
use crate::message::{self, Message};

/// In characters.
const LONGEST_BODY: usize = 1600;
const NO_PHOTO: &str = "\n(The photo could not be sent.)";
/// How many calls that sent only their text are remembered.
const MOST_PARTIAL: usize = 1024;

pub struct Sender {
    api: Api,
    deliveries: Deliveries,
    largest_photo: usize,
    takes_photos: bool,
    /// The calls that sent only their text, each with how it ended. A retry must not send it again.
    partial: Mutex<VecDeque<(Text, CallError)>>,
}

impl Sender {
    pub fn new(interface: &Interface, options: &mut Options) -> Result<Self, OptionError> {
        let largest_photo = message::largest_photo(options, 1_000_000)?;
        let api = Api::new(options)?;
        let mut inputs = interface.functions.iter().flat_map(|function| &function.inputs);
        Ok(Self {
            deliveries: Deliveries::new(&api),
            api,
            largest_photo,
            takes_photos: inputs.any(|input| input.ty == Type::Blob),
            partial: Mutex::default(),
        })
    }

    /// A link from which the API can fetch `photo`.
    async fn link(&self, host: &dyn Host, photo: &Blob) -> Result<String, Error> {
        let link = host.publish(photo).await?;
        match Url::parse(&link) {
            Ok(url) if !can_reach(&self.api.provider.url, &url) => Err(Error::new(format!(
                "{} cannot reach {}; say with --public-url where it can reach this gateway",
                self.api.provider.label,
                url.origin().ascii_serialization(),
            ))),
            _ => Ok(link),
        }
    }

    /// Hands a message over, and has its delivery followed.
    async fn send(&self, host: &dyn Host, draft: Draft<'_>) -> Result<Option<String>, Failure> {
        let sid = self.api.create(draft).await?;
        if let Some(sid) = sid.clone() {
            let fallback = draft.media_url.and(draft.body).map(without_photo);
            self.deliveries.add(host, Accepted::new(sid, draft.to, fallback)).await;
        }
        Ok(sid)
    }

    /// Sends the text of a message whose photo cannot go, and gives how the call ends.
    async fn send_text(
        &self,
        host: &dyn Host,
        call: &Call,
        draft: Draft<'_>,
        why: Error,
    ) -> CallError {
        let Some(text) = draft.body.map(without_photo) else { return CallError::Refused(why) };
        if let Err(failure) = self.send(host, Draft { body: Some(&text), ..draft }).await {
            return failure.error;
        }
        let ending = CallError::Unclear(Error::new(format!("only the text was sent: {why}")));
        let mut partial = self.partial.lock();
        partial.push_front((call.key.clone(), ending.clone()));
        partial.truncate(MOST_PARTIAL);
        ending
    }
}

#[transom_sdk::async_trait]
impl Service for Sender {
    async fn call(&self, host: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        if let Some((_, ending)) = self.partial.lock().iter().find(|(key, _)| *key == call.key) {
            return Err(ending.clone());
        }
        let message = Message::of(call, self.largest_photo).await.map_err(CallError::Refused)?;
        let text = Draft { to: &message.number, body: message.body.as_deref(), media_url: None };
        let link = match &message.photo {
            Some(photo) => match self.link(&**host, photo).await {
                Ok(link) => Some(link),
                Err(why) => return Err(self.send_text(&**host, call, text, why).await),
            },
            None => None,
        };
        match self.send(&**host, Draft { media_url: link.as_deref(), ..text }).await {
            Ok(sid) => Ok(message::accepted(call, sid.as_deref())),
            // Twilio's codes change, so any fault of the request may be the photo's.
            Err(Failure { status: Some(StatusCode::BAD_REQUEST), error }) if link.is_some() => {
                Err(self.send_text(&**host, call, text, Error::new(error)).await)
            }
            Err(failure) => Err(failure.error),
        }
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        self.api.provider.ping().await
    }

    async fn watch(&self, host: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        // A link to nothing shows where links lead, before the first alarm needs one.
        if self.takes_photos
            && let Err(why) = self.link(&**host, &Blob::new("")).await
        {
            link.report(Error::new(format!("no photo can be sent: {why}"))).await;
        }
        self.deliveries.run(&self.api, &**host, &*link).await;
    }

    fn address(&self) -> String {
        self.api.provider.label.clone()
    }
}

fn without_photo(body: &str) -> String {
    let has_room = body.chars().count() + NO_PHOTO.len() <= LONGEST_BODY;
    [body, if has_room { NO_PHOTO } else { "" }].concat()
}

/// From where a host can be reached.
#[derive(PartialEq)]
enum Scope {
    Machine,
    Site,
    Internet,
}

/// Whether the API could fetch `link`. One that is not Twilio's own may be on the site.
fn can_reach(api: &Url, link: &Url) -> bool {
    match scope(link) {
        Scope::Machine => scope(api) == Scope::Machine,
        Scope::Site => !api.host_str().is_some_and(|host| host.ends_with(".twilio.com")),
        Scope::Internet => true,
    }
}

fn scope(url: &Url) -> Scope {
    const PRIVATE_DOMAINS: [&str; 4] = [".local", ".lan", ".internal", ".home.arpa"];
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']', '.']);
    let is_private = match host.parse::<IpAddr>() {
        Ok(ip) if ip.is_loopback() || ip.is_unspecified() => return Scope::Machine,
        Ok(IpAddr::V4(ip)) => ip.is_private() || ip.is_link_local(),
        Ok(IpAddr::V6(ip)) => ip.is_unique_local() || ip.is_unicast_link_local(),
        Err(_) if host == "localhost" => return Scope::Machine,
        Err(_) => !host.contains('.') || PRIVATE_DOMAINS.iter().any(|end| host.ends_with(end)),
    };
    if is_private { Scope::Site } else { Scope::Internet }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_must_lead_to_where_the_api_can_go() {
        for (api, link, is_reached) in [
            ("api.twilio.com", "photos.example.org", true),
            ("api.twilio.com", "127.0.0.1:7420", false),
            ("api.twilio.com", "192.168.1.5", false),
            ("api.twilio.com", "[fd00::5]", false),
            ("api.twilio.com", "edge-box.local", false),
            ("sms.example.org", "192.168.1.5", true),
            ("192.168.1.9", "localhost", false),
            ("localhost:7421", "[::1]:7420", true),
        ] {
            let [from, to] = [api, link].map(|host| format!("http://{host}").parse().unwrap());
            assert_eq!(can_reach(&from, &to), is_reached, "{link} from {api}");
        }
    }
}
