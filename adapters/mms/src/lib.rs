//! MMS senders for Transom. All take the same interface, so a query does not know which it has.

#[cfg(any(test, feature = "workbench"))]
#[doc(hidden)]
pub mod fuzz;
mod message;
mod mmsc;
mod pdu;
mod photo;
mod smtp;
mod twilio;
mod upload;
mod web;

use std::sync::Arc;

use transom_sdk::{Adapter, Interface, OptionError, Options, Service};

use self::upload::Resumable;

/// `USING twilio`: sends through Twilio's Messages API, or another that is like it.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Twilio;

/// `USING mmsc`: posts an M-Send.req to a carrier's MMSC, as a phone does.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Mmsc;

/// `USING smtp`: sends a mail, to a person or to an e-mail-to-MMS gateway.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Smtp;

type Made = Result<Arc<dyn Service>, OptionError>;

impl Adapter for Twilio {
    fn name(&self) -> &'static str {
        "twilio"
    }

    fn service(&self, interface: &Interface, options: &mut Options) -> Made {
        message::check_interface(interface)?;
        Ok(Arc::new(twilio::Sender::new(interface, options)?))
    }
}

impl Adapter for Mmsc {
    fn name(&self) -> &'static str {
        "mmsc"
    }

    fn service(&self, interface: &Interface, options: &mut Options) -> Made {
        message::check_interface(interface)?;
        Ok(Arc::new(Resumable::new(mmsc::Sender::new(options)?)))
    }
}

impl Adapter for Smtp {
    fn name(&self) -> &'static str {
        "smtp"
    }

    fn service(&self, interface: &Interface, options: &mut Options) -> Made {
        message::check_interface(interface)?;
        Ok(Arc::new(Resumable::new(smtp::Sender::new(options)?)))
    }
}
