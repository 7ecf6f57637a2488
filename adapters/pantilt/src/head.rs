use bytes::Bytes;
use transom_sdk::{CallError, Host, ServiceLink, Text, async_trait};

use crate::{Aim, Target};

/// A camera as its protocol shows it. Any of these futures may be dropped half done.
#[async_trait]
pub trait Head: Send + Sync + 'static {
    /// Sends it off, and returns once it has the order. It is never sent [`Target::Here`].
    async fn go(&self, host: &dyn Host, target: &Target) -> Result<(), CallError>;

    /// Asks where it is.
    async fn status(&self, host: &dyn Host) -> Result<Status, CallError>;

    /// A picture that was exposed after this call began.
    async fn frame(&self, host: &dyn Host) -> Result<Bytes, CallError>;

    /// Asks for a sign of life.
    async fn ping(&self, host: &dyn Host) -> Result<(), CallError>;

    /// Where it is, for `sys.services`. It holds no secret.
    fn address(&self) -> String;

    /// Checks that it takes the login, if its protocol has one.
    async fn check_login(&self) -> Result<(), CallError> {
        Ok(())
    }

    /// Checks that it gives a frame, if a ping does not show that.
    async fn check_frame(&self) -> Result<(), CallError> {
        Ok(())
    }

    /// Whether [`report_events`](Self::report_events) has any to report.
    fn has_events(&self) -> bool {
        false
    }

    /// Reports its events until dropped.
    async fn report_events(&self, _: &dyn ServiceLink) {}

    /// The places that it knows by itself, for when the option `places` is left out.
    async fn places(&self) -> Result<Vec<(Text, Target)>, CallError> {
        Ok(Vec::new())
    }

    /// Where it says that a preset points.
    async fn preset_aim(&self, _preset: &str) -> Result<Option<Aim>, CallError> {
        Ok(None)
    }

    /// Whether it pans round and round, and so takes the shorter way.
    fn is_endless(&self) -> bool {
        false
    }

    /// Whether it can be taken to obey, and to tell its true position, before it is seen to.
    fn is_trusted(&self) -> bool {
        true
    }
}

/// What a head tells of itself. Some tell nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Status {
    /// Where it points.
    pub aim: Option<Aim>,
    /// Whether it says that it is moving.
    pub is_moving: Option<bool>,
    /// Whether it took the latest order, and then said that it could not carry it out.
    pub has_given_up: bool,
}

impl Status {
    /// Of a camera that cannot move.
    pub const FIXED: Self = Self { aim: None, is_moving: Some(false), has_given_up: false };
}
