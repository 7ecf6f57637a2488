//! MMS senders for Transom.

mod message;
mod twilio;

use std::sync::Arc;

use transom_sdk::{Adapter, Interface, OptionError, Options, Service};

/// `USING twilio`: sends through Twilio's Messages API, or another that is like it.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Twilio;

impl Adapter for Twilio {
    fn name(&self) -> &'static str {
        "twilio"
    }

    fn service(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Arc<dyn Service>, OptionError> {
        message::check_interface(interface)?;
        Ok(Arc::new(twilio::Sender::new(options)?))
    }
}
