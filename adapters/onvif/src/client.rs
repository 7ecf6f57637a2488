//! Calls one camera's operations, logged in.

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use transom_pantilt::{Answer, Web, refused, unclear};
use transom_sdk::{CallError, excerpt};
use transom_web::parse_url;
use url::Url;

use crate::operation::{self, Operation};
use crate::soap::{self, Fault};

/// The faults that have plainer words. Others are quoted only where no secret can be in them.
const KNOWN_FAULTS: [(&str, &str); 4] = [
    ("NoToken", "it has no such preset"),
    ("InvalidPosition", "the position is out of its range"),
    ("NoProfile", "it has no such profile"),
    ("ActionNotSupported", "it does not have that operation"),
];

pub enum Failure {
    /// The camera understood, and said no.
    Fault(CallError),
    NotAuthorized,
    Other(CallError),
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Fault(error) | Failure::Other(error) => error,
            Failure::NotAuthorized => {
                refused("the camera refused the login: check `user` and `password`")
            }
        }
    }
}

pub struct Client {
    web: Web,
    pub device: Url,
    /// How far the camera's clock is ahead. It refuses a token that is made by another.
    lead: Mutex<Option<SignedDuration>>,
}

impl Client {
    pub fn new(web: Web, device: Url) -> Self {
        Self { web, device, lead: Mutex::default() }
    }

    pub fn label(&self) -> String {
        self.web.label(&self.device)
    }

    /// A refusal is a sign of life too.
    pub async fn ping(&self) -> Result<(), CallError> {
        match self.send(&self.web.without_login(), &self.device, &operation::time(), None).await {
            Err(Failure::Other(error)) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn call<T>(&self, url: &Url, operation: &Operation<T>) -> Result<T, Failure> {
        let known = *self.lead.lock();
        if known.is_some() || self.web.login().is_none() {
            match self.send(&self.web, url, operation, known).await {
                // Its clock may have been set since, or lost in a power cut.
                Err(Failure::NotAuthorized) if known.is_some() => *self.lead.lock() = None,
                outcome => return outcome,
            }
        }
        let lead = match self.send(&self.web, &self.device, &operation::time(), None).await {
            Ok(Some(time)) => time.duration_since(Timestamp::now()),
            Err(Failure::Other(error)) => return Err(Failure::Other(error)),
            Ok(None) | Err(_) => SignedDuration::ZERO,
        };
        let outcome = self.send(&self.web, url, operation, Some(lead)).await;
        // A wrong password is tried once for each call, as cameras lock an account after a few.
        *self.lead.lock() = (!matches!(outcome, Err(Failure::NotAuthorized))).then_some(lead);
        outcome
    }

    pub async fn snapshot(&self, uri: &str) -> Result<Bytes, CallError> {
        self.web.snapshot(&self.locate(uri)?).await
    }

    /// Where a URL that the camera gave is really to be found.
    pub fn locate(&self, given: &str) -> Result<Url, CallError> {
        let given = parse_url(given).map_err(|why| unclear(format!("{}: {why}", self.label())))?;
        Ok(rehome(&given, &self.device))
    }

    /// With `lead`, the request carries a token.
    async fn send<T>(
        &self,
        web: &Web,
        url: &Url,
        operation: &Operation<T>,
        lead: Option<SignedDuration>,
    ) -> Result<T, Failure> {
        let body = operation.body();
        let message = || {
            let Some((login, lead)) = web.login().zip(lead) else {
                return Ok(soap::envelope("", &body));
            };
            let mut nonce = [0; 16];
            getrandom::fill(&mut nonce).map_err(refused)?;
            let created = Timestamp::now().checked_add(lead).map_err(refused)?;
            Ok(soap::envelope(&soap::security(login, &nonce, created), &body))
        };
        let answer = web.post(url, &operation.media_type(), message).await;
        self.read(operation, &answer.map_err(Failure::Other)?)
    }

    fn read<T>(&self, operation: &Operation<T>, answer: &Answer) -> Result<T, Failure> {
        let (label, name, status) = (self.label(), operation.name, answer.status);
        let read = soap::parse(&answer.body, |root| match Fault::within(root) {
            Some(fault) => Some(Err(fault)),
            None => operation.answer_in(root).map(Ok),
        });
        let unread = || format!("{label} answered {name} with {status}, and not as ONVIF does");
        match read {
            _ if status == 401 => Err(Failure::NotAuthorized),
            Some(Ok(value)) => Ok(value),
            Some(Err(fault)) if fault.is("NotAuthorized") || fault.is("FailedAuthentication") => {
                Err(Failure::NotAuthorized)
            }
            Some(Err(fault)) => {
                let why = match KNOWN_FAULTS.iter().find(|(code, _)| fault.is(code)) {
                    Some((_, why)) => format!(": {why}"),
                    None if self.web.may_quote() => format!(": {}", excerpt(&fault.reason)),
                    None => String::new(),
                };
                Err(Failure::Fault(refused(format!("{label} refused {name}{why}"))))
            }
            None if status.is_client_error() => Err(Failure::Other(refused(unread()))),
            None => Err(Failure::Other(unclear(unread()))),
        }
    }
}

/// Behind a router or after a move, a camera names an address that is not its own. So no other host
/// is ever called, and a login that was to travel encrypted never travels bare.
fn rehome(given: &Url, device: &Url) -> Url {
    let is_safe = given.scheme() == "https" || device.scheme() == "http";
    if given.host() == device.host() && is_safe {
        return given.clone();
    }
    let mut url = device.clone();
    url.set_path(given.path());
    url.set_query(given.query());
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_camera_cannot_send_the_gateway_elsewhere() {
        for (device, given, expected) in [
            ("http://a:8000/d", "http://a/snap?n=1", "http://a/snap?n=1"),
            ("http://a:8000/d", "http://b/snap?n=1", "http://a:8000/snap?n=1"),
            ("https://a/d", "http://a:80/ptz", "https://a/ptz"),
        ] {
            assert_eq!(
                rehome(&given.parse().unwrap(), &device.parse().unwrap()).as_str(),
                expected
            );
        }
    }
}
