//! Plain HTTP devices, webhooks and InfluxDB for Transom.

mod client;
mod device;
mod endpoint;
mod events;
#[cfg(any(test, feature = "workbench"))]
#[doc(hidden)]
pub mod fuzz;
mod influxdb;
mod sse;
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use transom_sdk::{Adapter, Announcement, Discovery, DnsSd, Interface, OptionError, Options};
use transom_sdk::{Schema, Service, Sink};

use client::Client;
use device::{Device, Mapping};
use endpoint::Endpoint;
pub use influxdb::InfluxDb;

/// How often a declared device is asked for a sign of life.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// `USING http`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Http;

impl Adapter for Http {
    fn name(&self) -> &'static str {
        "http"
    }

    fn sink(&self, schema: &Schema, options: &mut Options) -> Result<Box<dyn Sink>, OptionError> {
        Ok(Box::new(webhook::Webhook::new(schema, options)?))
    }

    fn service(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Arc<dyn Service>, OptionError> {
        let url = options.required_with("url", "http://192.168.1.20", transom_web::parse_url)?;
        Ok(Arc::new(Device {
            heartbeat: Some(options.duration("heartbeat")?.unwrap_or(HEARTBEAT)),
            endpoint: Endpoint {
                client: Arc::new(Client::for_devices(options)?.calling(&url)),
                base: Ok(url),
                holdoff: Default::default(),
            },
            mapping: Arc::new(Mapping::new(interface, options)?),
        }))
    }

    fn discovery(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Box<dyn Discovery>, OptionError> {
        let client = Arc::new(Client::for_discovered_devices(options)?);
        let scheme = if options.has("ca") { "https" } else { "http" };
        let mapping = Arc::new(Mapping::new(interface, options)?);
        let uses_path = options.boolean("announced_path")?.unwrap_or(true);
        let connect = move |address, seen: &Announcement| -> Arc<dyn Service> {
            let path = if uses_path { seen.path() } else { String::new() };
            let base = transom_web::parse_url(&format!("{scheme}://{address}{path}"));
            Arc::new(Device {
                endpoint: Endpoint { base, client: client.clone(), holdoff: Default::default() },
                heartbeat: None,
                mapping: mapping.clone(),
            })
        };
        Ok(Box::new(DnsSd::as_announced(options, &format!("_{scheme}._tcp"), connect)?))
    }
}
