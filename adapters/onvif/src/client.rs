//! Calls one camera's operations, logged in.

use std::time::Duration;

use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use transom_pantilt::{Answer, Attempt, BusyRetries, Lockout, Web, busy, refused, unclear};
use transom_sdk::{CallError, excerpt};
use url::Url;

use crate::operation::{self, Operation};
use crate::soap::{self, Fault};

/// How long an answer may take, beyond what the operation asks the camera to wait.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// Tokens whose times differ by no more than this fare alike.
const SAME_CLOCK: SignedDuration = SignedDuration::from_secs(3);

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

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        Self::Other(error)
    }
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

/// How a request proves the login. An HTTP challenge is answered in either case.
#[derive(Clone, Copy, PartialEq)]
enum Proof {
    /// A WS-Security token, made by a clock that is this far ahead of ours.
    Token(SignedDuration),
    HttpOnly,
}

impl Proof {
    fn is_like(self, other: Self) -> bool {
        match (self, other) {
            (Self::Token(a), Self::Token(b)) => (a - b).abs() <= SAME_CLOCK,
            _ => self == other,
        }
    }
}

pub struct Client {
    pub web: Web,
    pub device: Url,
    /// The proof that the camera last took.
    proof: Mutex<Option<Proof>>,
    lockout: Lockout,
}

impl Client {
    pub fn new(web: &Web, device: Url) -> Self {
        let (proof, lockout) = Default::default();
        Self { web: web.for_camera(&device), device, proof, lockout }
    }

    pub fn label(&self) -> String {
        self.web.label(&self.device)
    }

    /// A refusal is a sign of life too.
    pub async fn ping(&self) -> Result<(), CallError> {
        let (web, time) = (self.web.without_login(), operation::time());
        let answer = post(&web, &self.device, &time, Proof::HttpOnly).await?;
        match self.read(&time, &answer) {
            Err(Failure::Other(error)) if !answer.is_busy() => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn call<T>(&self, url: &Url, operation: &Operation<T>) -> Result<T, Failure> {
        if self.web.login().is_none() {
            return self.read(operation, &send(&self.web, url, operation, Proof::HttpOnly).await?);
        }
        let attempt = self.lockout.attempt().await.map_err(|_| Failure::NotAuthorized)?;
        let mut trial = Trial { client: self, attempt, tried: Vec::new(), has_tried_http: false };
        let known = *self.proof.lock();
        let outcome = match trial.first_accepted(known, url, operation).await {
            // Its clock may have been set since, or lost in a power cut.
            Err(Failure::NotAuthorized) => {
                trial.first_accepted(self.proofs().await?, url, operation).await
            }
            outcome => outcome,
        };
        if matches!(outcome, Ok(_) | Err(Failure::Fault(_))) {
            *self.proof.lock() = trial.tried.last().copied();
            trial.attempt.accepted();
        }
        outcome
    }

    /// The proofs to try, the likeliest first. Some cameras tell their local time as UTC, and check
    /// tokens by the true time. Some tell no time before a login, except in HTTP's `Date`.
    async fn proofs(&self) -> Result<Vec<Proof>, CallError> {
        let (web, time) = (self.web.without_login(), operation::time());
        let answer = send(&web, &self.device, &time, Proof::HttpOnly).await?;
        let date =
            answer.header("date").and_then(|it| DateTimeParser::new().parse_timestamp(it).ok());
        let now = Timestamp::now();
        let clocks = [self.read(&time, &answer).ok().flatten(), date, Some(now)];
        let tokens = clocks.into_iter().flatten().map(|it| Proof::Token(it.duration_since(now)));
        Ok(tokens.chain([Proof::HttpOnly]).collect())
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
            _ if answer.is_busy() => Err(busy(format!("{label} is too busy for {name}")).into()),
            Some(Ok(value)) => Ok(value),
            Some(Err(fault)) if fault.is_about_login() => Err(Failure::NotAuthorized),
            Some(Err(fault)) => {
                let why = match KNOWN_FAULTS.iter().find(|(code, _)| fault.is(code)) {
                    Some((_, why)) => format!(": {why}"),
                    None if self.web.may_quote() => format!(": {}", excerpt(&fault.reason)),
                    None => String::new(),
                };
                Err(Failure::Fault(refused(format!("{label} refused {name}{why}"))))
            }
            None if status.is_client_error() => Err(refused(unread()).into()),
            None => Err(unclear(unread()).into()),
        }
    }
}

/// The proofs that one call has tried.
struct Trial<'a> {
    client: &'a Client,
    attempt: Attempt<'a>,
    tried: Vec<Proof>,
    /// Whether the camera has turned the login down by HTTP.
    has_tried_http: bool,
}

impl Trial<'_> {
    async fn first_accepted<T>(
        &mut self,
        proofs: impl IntoIterator<Item = Proof>,
        url: &Url,
        operation: &Operation<T>,
    ) -> Result<T, Failure> {
        for proof in proofs {
            let is_known_to_fail = self.tried.iter().any(|it| it.is_like(proof))
                || (proof == Proof::HttpOnly && self.has_tried_http);
            if is_known_to_fail || !(self.tried.is_empty() || self.attempt.may_continue()) {
                continue;
            }
            self.tried.push(proof);
            let answer = send(&self.client.web, url, operation, proof).await?;
            match self.client.read(operation, &answer) {
                Err(Failure::NotAuthorized) => self.has_tried_http |= answer.status == 401,
                outcome => return outcome,
            }
            // A request with no token and no challenge carried no password.
            if proof != Proof::HttpOnly || answer.status == 401 {
                self.attempt.refused(Failure::NotAuthorized.into());
            }
        }
        Err(Failure::NotAuthorized)
    }
}

/// Asks again if the camera is busy or hangs up, where a repeat does no harm.
async fn send<T>(
    web: &Web,
    url: &Url,
    operation: &Operation<T>,
    proof: Proof,
) -> Result<Answer, CallError> {
    let mut retries = BusyRetries::default();
    let until_answered = async {
        loop {
            let outcome = post(web, url, operation, proof).await;
            let is_busy = match &outcome {
                Ok(answer) => answer.is_busy(),
                Err(error) => matches!(error, CallError::Lost(_)) && operation.is_repeatable(),
            };
            if !(is_busy && retries.wait().await) {
                return outcome;
            }
        }
    };
    web.within(ANSWER_TIMEOUT + operation.wait, url, until_answered).await
}

async fn post<T>(
    web: &Web,
    url: &Url,
    operation: &Operation<T>,
    proof: Proof,
) -> Result<Answer, CallError> {
    let message = || {
        let mut header = operation.header().map_err(refused)?;
        if let (Some(login), Proof::Token(lead)) = (web.login(), proof) {
            let created = Timestamp::now().checked_add(lead).map_err(refused)?;
            header += &soap::security(login, &soap::random().map_err(refused)?, created);
        }
        Ok(soap::envelope(&header, &operation.body()))
    };
    web.post(url, &operation.media_type(), message).await
}
