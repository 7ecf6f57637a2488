//! Plain HTTP devices and webhooks for Transom.

mod client;
mod device;
#[cfg(any(test, feature = "workbench"))]
#[doc(hidden)]
pub mod fuzz;
mod sse;
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use transom_sdk::plain::Routes;
use transom_sdk::{Adapter, Discovery, DnsSd, Interface, OptionError, Options, Schema};
use transom_sdk::{Service, Sink, Text};

use client::Client;
use device::Device;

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
            client: Arc::new(Client::for_devices(options)?.calling(&url)),
            routes: Arc::new(Routes::new(interface, options)?),
            polled: polled_events(interface, options)?,
            base: Ok(url),
        }))
    }

    fn discovery(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Box<dyn Discovery>, OptionError> {
        let client = Arc::new(Client::for_discovered_devices(options)?);
        let scheme = if options.has("ca") { "https" } else { "http" };
        let routes = Arc::new(Routes::new(interface, options)?);
        let polled = polled_events(interface, options)?;
        let connect = move |address| -> Arc<dyn Service> {
            let base = transom_web::parse_url(&format!("{scheme}://{address}"));
            Arc::new(Device {
                base,
                heartbeat: None,
                polled: polled.clone(),
                client: client.clone(),
                routes: routes.clone(),
            })
        };
        Ok(Box::new(DnsSd::new(options, &format!("_{scheme}._tcp"), connect)?))
    }
}

/// The events whose option `longpoll` is set.
fn polled_events(interface: &Interface, options: &mut Options) -> Result<Arc<[Text]>, OptionError> {
    let mut polled = Vec::new();
    for event in &interface.events {
        if options.boolean(&Options::key(&event.name, "longpoll"))? == Some(true) {
            polled.push(event.name.clone());
        }
    }
    Ok(polled.into())
}
