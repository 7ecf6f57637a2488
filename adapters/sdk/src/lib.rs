//! What the author of a Transom adapter needs.
//!
//! An [`Adapter`] is the `mqtt` in `USING mqtt`. It reads a statement's [`Options`] and answers
//! with a [`Source`], a [`Sink`], a [`Service`] or a [`Discovery`], which the gateway then runs.
//! Reading options does no I/O, so `transom check` can do it without touching a device.
//!
//! Types that may grow are `#[non_exhaustive]`. [`Type`], [`Value`], [`plain::Method`] and the kit's
//! `Behaviour` are closed on purpose: an adapter that missed a new case should not compile.

#![warn(unnameable_types)]

mod adapter;
mod backoff;
mod blob;
#[cfg(any(test, feature = "testing"))]
pub mod conformance;
mod convert;
mod csv;
mod discovery;
mod dns_sd;
mod error;
mod excerpt;
mod hold;
mod host;
mod json;
mod json_path;
#[cfg(any(test, feature = "testing"))]
mod mutation;
mod options;
mod payload;
pub mod plain;
mod schema;
mod service;
mod sighting;
mod sink;
mod size;
mod source;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod time_of_day;
mod time_text;
mod value;

pub use adapter::Adapter;
pub use async_trait::async_trait;
pub use backoff::Backoff;
pub use blob::{Blob, Digest};
pub use csv::strip_formula_guard;
pub use discovery::{Discovery, Found, Registry};
pub use dns_sd::{Candidate, DnsSd};
pub use error::Error;
pub use excerpt::excerpt;
pub use hold::{HeldOutput, Hold};
pub use host::Host;
pub use json::Json;
pub use json_path::{JsonPath, Path as ColumnPath};
pub use options::{OptionError, Options, Setting, nearest};
pub use payload::{Body, BodyTemplate, Decoder, Encoder, Template};
pub use schema::{Column, Event, Field, Function, Interface, Schema};
pub use service::{Call, CallError, Service, ServiceLink};
pub use sighting::{Announcement, Sighting};
pub use sink::{Change, Delivery, Outgoing, Position, Sink, SinkError};
pub use size::MessageBudget;
pub use source::{Declined, Inlet, Message, Outage, Reading, Receipt, Retention, Source, Topic};
pub use text::Text;
pub use time::{Date, Interval, Timestamp, Zone};
pub use time_of_day::Time;
pub use value::{Type, Value};
