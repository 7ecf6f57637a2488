//! ONVIF cameras for Transom.

mod camera;
mod client;
mod discovery;
mod events;
#[cfg(any(test, feature = "workbench"))]
#[doc(hidden)]
pub mod fuzz;
mod operation;
mod presets;
mod probe;
mod session;
mod soap;
mod space;

use std::sync::Arc;

use transom_pantilt::{Setup, SnapshotOption, Target, Web, with_heartbeat};
use transom_sdk::{Adapter, Discovery, Interface, OptionError, Options, Service, Text};
use transom_web::parse_url;
use url::Url;

use events::Bindings;
use space::{Ranges, SpaceOptions};

/// Where the standard puts the device service.
const DEVICE_SERVICE: &str = "/onvif/device_service";

/// `USING onvif`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Onvif;

impl Adapter for Onvif {
    fn name(&self) -> &'static str {
        "onvif"
    }

    fn service(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Arc<dyn Service>, OptionError> {
        let url = options.required_with("url", "http://192.168.1.64", parse_url)?;
        with_heartbeat(Model::new(interface, options)?.at(url), options)
    }

    fn discovery(
        &self,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Box<dyn Discovery>, OptionError> {
        Ok(Box::new(discovery::WsDiscovery::new(Model::new(interface, options)?, options)?))
    }
}

/// The options that all cameras of a statement share.
struct Model {
    setup: Setup,
    web: Web,
    spans: SpaceOptions,
    profile: Option<Text>,
    snapshot: Option<SnapshotOption>,
    has_feedback: bool,
    events: Arc<Bindings>,
}

impl Model {
    fn new(interface: &Interface, options: &mut Options) -> Result<Arc<Self>, OptionError> {
        let spans = SpaceOptions::new(options)?;
        let check = |target: &Target| match target {
            Target::Aim(aim) => spans.space(Ranges::default()).position(*aim).map(drop),
            Target::Here | Target::Preset(_) => Ok(()),
        };
        Ok(Arc::new(Self {
            setup: Setup::new(interface, options, check)?,
            web: Web::new(options, "url")?,
            spans,
            profile: options.text("profile")?,
            snapshot: SnapshotOption::new(options)?,
            has_feedback: options.choice("feedback", &[("all", true), ("none", false)])?
                != Some(false),
            events: Bindings::new(interface, options)?.into(),
        }))
    }

    fn at(self: &Arc<Self>, mut url: Url) -> Arc<dyn Service> {
        if url.path() == "/" {
            url.set_path(DEVICE_SERVICE);
        }
        self.setup.camera(camera::Camera::new(self.clone(), url))
    }
}
