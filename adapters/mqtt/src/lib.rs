//! MQTT sources and sinks for Transom, and the broker that runs when no other is named.

#[cfg(feature = "broker")]
mod broker;
mod connection;
mod endpoint;
mod inbox;
mod sink;
mod source;
mod subscriptions;
mod topic;

use rumqttc::QoS;
use transom_sdk::{Adapter, OptionError, Options, Schema, Sink, Source};

#[cfg(feature = "broker")]
pub use broker::Broker;
use connection::Pool;
use endpoint::Target;

/// The largest payload that is read or written, in bytes.
const LARGEST_PAYLOAD: usize = 16 << 20;

/// `USING mqtt`. Its sources and sinks share one connection to each broker.
#[derive(Default)]
pub struct Mqtt {
    pool: Pool,
}

impl Adapter for Mqtt {
    fn name(&self) -> &'static str {
        "mqtt"
    }

    fn source(
        &self,
        schema: &Schema,
        options: &mut Options,
    ) -> Result<Box<dyn Source>, OptionError> {
        let target = Target::new(self.pool.clone(), options)?;
        Ok(Box::new(source::MqttSource::new(target, schema, options)?))
    }

    fn sink(&self, schema: &Schema, options: &mut Options) -> Result<Box<dyn Sink>, OptionError> {
        let target = Target::new(self.pool.clone(), options)?;
        Ok(Box::new(sink::MqttSink::new(target, schema, options)?))
    }
}

fn qos_option(options: &mut Options) -> Result<QoS, OptionError> {
    Ok(match options.integer("qos", 0..=2)? {
        Some(0) => QoS::AtMostOnce,
        Some(2) => QoS::ExactlyOnce,
        _ => QoS::AtLeastOnce,
    })
}
