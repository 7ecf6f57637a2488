//! A device's resources, whichever protocol they are reached by.

use axum::http::request::Parts;
use axum::response::Response;
use parking_lot::Mutex;
use tokio::sync::broadcast;

use crate::fault::Manner;
use crate::{Fault, Faults};

/// What a device does with requests.
pub trait Site: Send + Sync + 'static {
    /// Its resources in link format, for `/.well-known/core`.
    fn links(&self) -> String;

    /// Its one resource that can be observed.
    fn signal(&self) -> &Signal;

    /// The name of its server-sent events, if they share their stream with pings and a log.
    fn event_name(&self) -> Option<&'static str> {
        None
    }

    /// The refusal of an HTTP request that lacks something, such as a login.
    fn challenge(&self, _: &Parts) -> Option<Response> {
        None
    }

    /// Answers a request for any other resource.
    fn answer(&self, ask: &Ask) -> impl Future<Output = Answer> + Send;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Get,
    Post,
    Put,
    Other,
}

/// A request.
pub struct Ask {
    pub method: Method,
    /// Without its first slash.
    pub path: String,
    pub body: Vec<u8>,
    /// What tells a repeat of an action.
    pub key: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    Content(Content),
    Done,
    BadRequest(String),
    NotFound,
    MethodNotAllowed,
    Fault(String),
}

impl Answer {
    pub fn json(json: serde_json::Value) -> Self {
        Self::Content(Content::json(json))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Content(pub Media, pub Vec<u8>);

impl Content {
    pub fn json(json: serde_json::Value) -> Self {
        Self(Media::JSON, json.to_string().into())
    }
}

/// A media type, and its number in CoAP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Media(pub &'static str, pub u32);

impl Media {
    pub const TEXT: Self = Self("text/plain; charset=utf-8", 0);
    pub const JPEG: Self = Self("image/jpeg", 22);
    pub const LINKS: Self = Self("application/link-format", 40);
    pub const JSON: Self = Self("application/json", 50);
    pub const CBOR: Self = Self("application/cbor", 60);
    pub const SENML_JSON: Self = Self("application/senml+json", 110);
    pub const SENML_CBOR: Self = Self("application/senml+cbor", 112);
    pub const THING_DESCRIPTION: Self = Self("application/td+json", 432);
}

/// A resource whose changes are events.
pub struct Signal {
    pub path: &'static str,
    state: Mutex<Content>,
    changes: broadcast::Sender<Content>,
}

impl Signal {
    pub fn new(path: &'static str, state: Content) -> Self {
        Self { path, state: state.into(), changes: broadcast::Sender::new(256) }
    }

    pub fn state(&self) -> Content {
        self.state.lock().clone()
    }

    pub fn changes(&self) -> broadcast::Receiver<Content> {
        self.changes.subscribe()
    }

    /// Changes the state, and tells no one.
    pub fn set(&self, state: Content) {
        *self.state.lock() = state;
    }

    pub fn raise(&self, event: Content) {
        self.set(event.clone());
        _ = self.changes.send(event);
    }
}

/// What goes out for a request: an answer, or noise.
pub type Said<T> = Result<T, Vec<u8>>;

/// Does `work` as a device with these faults would. If it stops working on the way, it says nothing.
pub async fn perform<T>(faults: &Faults, work: impl Future<Output = T>) -> Option<Said<T>> {
    match faults.manner().await {
        Manner::Honest => {
            Some(Ok(work.await)).filter(|_| !matches!(faults.current(), Fault::Hung | Fault::Off))
        }
        Manner::Silent => None,
        Manner::Noise(noise) => Some(Err(noise)),
    }
}
