//! Finds the devices that have an interface's objects, and follows them as they come and go.

use std::sync::Arc;
use std::time::Duration;

use bacnet_types::enums::PropertyIdentifier;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use transom_sdk::{Discovery, Error, Found, Host, Interface, OptionError, Options, Registry};
use transom_sdk::{Text, Value, async_trait};

use crate::device::Device;
use crate::property::{self, Failure, Property};
use crate::service::{Controller, Model};
use crate::site::{Finding, Instances, Site};

/// What a device says of itself, as attributes.
const ATTRIBUTES: [(&str, PropertyIdentifier); 5] = [
    ("name", PropertyIdentifier::OBJECT_NAME),
    ("description", PropertyIdentifier::DESCRIPTION),
    ("location", PropertyIdentifier::LOCATION),
    ("vendor", PropertyIdentifier::VENDOR_NAME),
    ("model", PropertyIdentifier::MODEL_NAME),
];
/// How often a device that does not suit is looked at again, unless it announces a start.
const REEXAMINE_PERIOD: Duration = Duration::from_secs(30 * 60);

pub struct Finder {
    site: Arc<Site>,
    wanted: Instances,
    /// The attributes that a device must have.
    terms: Vec<(Text, Value)>,
    interface: Text,
    model: Arc<Model>,
}

/// The attributes that a device has.
pub async fn attributes(device: &Device) -> Result<Vec<(Text, Value)>, Error> {
    let properties = ATTRIBUTES.map(|(_, id)| Property::new(device.peer.id, id));
    let samples = ATTRIBUTES.iter().zip(device.read_all(&properties).await?);
    let own = samples.filter_map(|((name, _), (_, sample))| {
        Some((Text::from(*name), property::plain(&sample.ok()?)?))
    });
    Ok([("device".into(), i64::from(device.instance()).into())].into_iter().chain(own).collect())
}

/// `model=VAV-2, location=North`
fn terms(text: &str) -> Result<Vec<(Text, Value)>, String> {
    let names = ATTRIBUTES.map(|(name, _)| name);
    let term = |term: &str| {
        let (key, value) = term.split_once('=')?;
        let name = names.into_iter().find(|name| name.eq_ignore_ascii_case(key.trim()))?;
        Some((name.into(), value.trim().into()))
    };
    let expected = || format!("expected terms such as 'model=VAV-2', of {}", names.join(", "));
    text.split(',').map(term).collect::<Option<_>>().ok_or_else(expected)
}

impl Finder {
    pub fn new(
        site: Arc<Site>,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        Ok(Self {
            site,
            wanted: Instances::new(options)?,
            terms: options.parsed_with("match", terms)?.unwrap_or_default(),
            interface: interface.name.clone(),
            model: Model::new(interface, options)?.into(),
        })
    }

    /// The device's attributes, if it suits.
    async fn examine(&self, device: &Device) -> Result<Option<Vec<(Text, Value)>>, Error> {
        device.check().await?;
        let attributes = attributes(device).await?;
        if !self.terms.iter().all(|term| attributes.contains(term)) {
            return Ok(None);
        }
        let places: Vec<_> = self.model.places().collect();
        let samples = device.read_all(&places).await?;
        let is_lacking = samples.iter().any(|(_, it)| it.as_ref().is_err_and(Failure::is_unknown));
        Ok((!is_lacking).then_some(attributes))
    }

    async fn follow(self: Arc<Self>, device: Device, registry: Arc<dyn Registry>) {
        // It has the interface's name, since one device may be a service of several.
        let name = Text::from(format!("{}-{}", self.interface, device.instance()));
        let service = Arc::new(Controller::discovered(device.clone(), self.model.clone()));
        loop {
            match self.examine(&device).await {
                Ok(Some(attributes)) => {
                    let found = Found::new(name.clone(), attributes, service.clone());
                    let mut told = None;
                    while let Ok(rival) = device.presence().await {
                        let latest = Some((device.peer.route(), rival.clone()));
                        if std::mem::replace(&mut told, latest) != told {
                            let mut found = found.clone();
                            found.rival = rival.map(|rival| rival.to_string().into());
                            registry.found(found).await;
                        }
                        device.pause(self.model.every).await;
                    }
                    registry.lost(&name).await;
                }
                Ok(None) => device.pause(REEXAMINE_PERIOD).await,
                Err(_) => device.pause(self.model.every).await,
            }
        }
    }
}

#[async_trait]
impl Discovery for Finder {
    async fn run(
        self: Box<Self>,
        _: Arc<dyn Host>,
        registry: Arc<dyn Registry>,
    ) -> Result<(), Error> {
        let (finder, mut tasks) = (Arc::<Self>::from(self), JoinSet::new());
        let (sender, mut findings) = mpsc::channel(16);
        let searcher = finder.clone();
        tasks.spawn(async move { match searcher.site.search(&searcher.wanted, sender).await {} });
        while let Some(finding) = findings.recv().await {
            match finding {
                Finding::Device(id) => {
                    let device = Device::new(finder.site.clone(), id);
                    tasks.spawn(finder.clone().follow(device, registry.clone()));
                }
                Finding::Problem(why) => registry.report(why).await,
            }
        }
        Ok(())
    }
}
