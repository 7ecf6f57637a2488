//! Messages to rows, and rows to messages.

mod decoder;
pub(crate) mod encoder;
pub(crate) mod record;
pub(crate) mod template;

pub use decoder::Decoder;
pub use encoder::Encoder;
pub use template::{Body, BodyTemplate, Template};

use crate::{OptionError, Options, Zone};

/// The zone of a device's times that have no offset: the option `zone`, else the gateway's.
pub(crate) fn zone_option(options: &mut Options) -> Result<Zone, OptionError> {
    let zone = options.parsed_with("zone", |name| {
        Zone::get(name).map_err(|_| format!("`{name}` is not a time zone such as 'Europe/Paris'"))
    })?;
    Ok(zone.unwrap_or_else(|| options.zone().clone()))
}
