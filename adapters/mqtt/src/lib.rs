//! MQTT for Transom: sources, sinks, services and discovery, and the broker that runs when no other
//! is named.

mod availability;
#[cfg(feature = "broker")]
mod broker;
mod client;
mod discovery;
mod file;
#[cfg(any(test, feature = "workbench"))]
#[doc(hidden)]
pub mod fuzz;
#[cfg_attr(not(feature = "jinja"), path = "no_jinja.rs")]
mod jinja;
mod service;
mod sink;
mod source;
mod sparkplug;
mod tls;
mod topic;

use std::sync::Arc;

use rumqttc_v5::QoS;
use transom_sdk::{Adapter, Discovery, Interface, OptionError, Options, Schema};
use transom_sdk::{Service, Sink, Source};

#[cfg(feature = "broker")]
pub use self::broker::{
    Addresses, Broker, BrokerConfig, CommitHold, Passwords, Record, RecordKey, Storage,
};
use self::client::{Pool, Target};

/// The largest payload that is read or written, in bytes.
const LARGEST_PAYLOAD: usize = 16 << 20;
/// The largest payload, and room for a topic and properties.
const LARGEST_PACKET: usize = LARGEST_PAYLOAD + (1 << 20);

/// `USING mqtt`. Its statements share their connections to each broker.
#[derive(Default)]
pub struct Mqtt {
    pool: Pool,
    names: Arc<tokio::sync::Mutex<discovery::Names>>,
}

#[cfg(feature = "broker")]
impl Mqtt {
    /// One whose statements use `broker` unless they name another, and reach it with no socket.
    pub fn with_broker(broker: Arc<Broker>) -> Self {
        let mut mqtt = Self::default();
        mqtt.pool.local = Some(broker);
        mqtt
    }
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

    fn service(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Arc<dyn Service>, OptionError> {
        let target = Target::new(self.pool.clone(), options)?;
        Ok(Arc::new(service::MqttService::new(target, interface, options)?))
    }

    fn discovery(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Box<dyn Discovery>, OptionError> {
        let target = Target::new(self.pool.clone(), options)?;
        Ok(Box::new(discovery::MqttDiscovery::new(target, self.names.clone(), interface, options)?))
    }
}

fn qos_option(options: &mut Options) -> Result<QoS, OptionError> {
    Ok(match options.integer("qos", 0..=2)? {
        Some(0) => QoS::AtMostOnce,
        Some(2) => QoS::ExactlyOnce,
        _ => QoS::AtLeastOnce,
    })
}
