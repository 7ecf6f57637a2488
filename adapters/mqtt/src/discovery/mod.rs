//! Finds devices in the descriptions that they, or their bridge, publish.

mod device;
mod follower;
pub(crate) mod home_assistant;
mod kind;
mod names;
mod needs;
mod skipped;
mod twin;
pub(crate) mod zigbee2mqtt;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value as Tree;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use transom_sdk::{
    Discovery, Error, Host, Interface, OptionError, Options, Registry, Text, excerpt,
};

use self::device::Device;
use self::follower::Follower;
pub use self::names::Names;
use self::needs::{Misfit, Needs};
use self::skipped::{SkipList, Skipped};
use crate::client::{Connection, Heard, Message, Purpose, Tap, Target};
use crate::topic::{self, Filter};

const MOST_DEVICES: usize = 2048;
/// Descriptions come in bursts, and a name can be given only once all who claim it are known. A
/// burst ends with such a pause, or when it has lasted so long.
const BURST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_BURST: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Directory {
    HomeAssistant,
    Zigbee2Mqtt,
}

/// Each is also its usual base topic.
const DIRECTORIES: &[(&str, Directory)] =
    &[("homeassistant", Directory::HomeAssistant), ("zigbee2mqtt", Directory::Zigbee2Mqtt)];

pub struct MqttDiscovery {
    target: Target,
    directory: Directory,
    base: String,
    interface: Text,
    needs: Arc<Needs>,
    names: Arc<Mutex<Names>>,
}

impl MqttDiscovery {
    pub fn new(
        target: Target,
        names: Arc<Mutex<Names>>,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        let (usual, directory) = options.required_with("browse", "homeassistant", |word| {
            let found = DIRECTORIES.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
            found.copied().ok_or("expected 'homeassistant' or 'zigbee2mqtt'")
        })?;
        let base = options.parsed_with("topic", |text| {
            topic::check_name(text).map(|()| text.trim_end_matches('/').to_owned())
        })?;
        let (base, needs) =
            (base.unwrap_or(usual.to_owned()), Needs::new(interface, options)?.into());
        Ok(Self { target, directory, base, interface: interface.name.clone(), needs, names })
    }

    fn filters(&self) -> Result<Vec<Filter>, Error> {
        let paths: &[_] = match self.directory {
            Directory::HomeAssistant => &["+/+/config", "+/+/+/config"],
            Directory::Zigbee2Mqtt => &["bridge/devices"],
        };
        paths.iter().map(|path| format!("{}/{path}", self.base).parse()).collect()
    }

    /// All the devices that a message describes.
    fn read(&self, message: &Message) -> Result<Vec<Result<Device, Skipped>>, Error> {
        if message.payload.is_empty() {
            return Ok(Vec::new());
        }
        let json: Tree = serde_json::from_slice(&message.payload).map_err(|why| {
            Error::new(format!("not JSON ({why}): {}", excerpt(&message.payload)))
        })?;
        let path = message.topic.get(self.base.len() + 1..).unwrap_or_default();
        match self.directory {
            Directory::HomeAssistant => home_assistant::devices(path, &json),
            Directory::Zigbee2Mqtt => zigbee2mqtt::devices(&self.base, &json),
        }
    }
}

#[transom_sdk::async_trait]
impl Discovery for MqttDiscovery {
    async fn run(
        self: Box<Self>,
        host: Arc<dyn Host>,
        registry: Arc<dyn Registry>,
    ) -> Result<(), Error> {
        let connection = self.target.connection(&*host, Purpose::Others).await?;
        let mut tap = Tap::new(&connection, self.filters()?);
        let (described, followed, skipped) = Default::default();
        let mut search =
            Search { discovery: *self, host, registry, connection, described, followed, skipped };
        loop {
            search.hear(tap.next().await).await;
            let end = Instant::now() + LONGEST_BURST;
            while Instant::now() < end
                && let Ok(heard) = timeout_at(Instant::now() + BURST_PAUSE, tap.next()).await
            {
                search.hear(heard).await;
            }
            search.reconcile().await;
        }
    }
}

/// A discovery that runs.
struct Search {
    discovery: MqttDiscovery,
    host: Arc<dyn Host>,
    registry: Arc<dyn Registry>,
    connection: Arc<Connection>,
    described: Described,
    followed: BTreeMap<Text, Followed>,
    skipped: SkipList,
}

/// The devices that fit the interface.
#[derive(Default)]
struct Described {
    by_topic: BTreeMap<String, Vec<Device>>,
    count: usize,
}

/// A device that is followed until this is dropped.
struct Followed {
    device: Device,
    task: JoinSet<()>,
}

impl Search {
    async fn hear(&mut self, heard: Heard) {
        match heard {
            Heard::Message(message) => match self.discovery.read(&message) {
                Ok(devices) => self.describe(message.topic, devices),
                Err(why) => {
                    let problem = format!("{}: {why}", excerpt(&message.topic));
                    self.registry.report(Error::new(problem)).await;
                }
            },
            Heard::Problem(why) | Heard::Down(why) => self.registry.report(why).await,
            Heard::Ready => {}
        }
    }

    /// Replaces what `topic` described.
    fn describe(&mut self, topic: String, devices: Vec<Result<Device, Skipped>>) {
        let Described { by_topic, count } = &mut self.described;
        *count -= by_topic.remove(&topic).map_or(0, |old| old.len());
        for device in devices {
            let device = match device {
                Ok(device) => device,
                Err(skipped) => {
                    self.skipped.add(skipped);
                    continue;
                }
            };
            let name = device.label.clone();
            match self.discovery.needs.fit(device) {
                Err(Misfit::Unwanted(why)) => tracing::debug!("skipped {name}: {why}"),
                Err(Misfit::Unusable(why)) => self.skipped.add(Skipped::new(name, why)),
                Ok(_) if *count == MOST_DEVICES => {
                    let why = format!("a discovery has at most {MOST_DEVICES} devices");
                    self.skipped.add(Skipped::new(name, why));
                }
                Ok(device) => {
                    *count += 1;
                    by_topic.entry(topic.clone()).or_default().push(device);
                }
            }
        }
    }

    /// Follows the devices that are described, and no others.
    async fn reconcile(&mut self) {
        let MqttDiscovery { interface, needs, names, .. } = &self.discovery;
        let mut problems = self.skipped.take_reports();
        let mut names = names.lock().await;
        if let Some(folder) = self.host.folder() {
            problems.extend(names.load(folder).await.err());
        }
        let named = names.assign(interface, self.described.by_topic.values().flatten());
        if let Some(folder) = self.host.folder() {
            problems.extend(names.save(folder).await.err());
        }
        drop(names);

        let is_outdated = |name: &Text, old: &mut Followed| named.get(name) != Some(&&old.device);
        for (name, mut old) in self.followed.extract_if(.., is_outdated).collect::<Vec<_>>() {
            old.task.shutdown().await;
            self.registry.lost(&name).await;
        }
        for (name, device) in named {
            let Entry::Vacant(place) = self.followed.entry(name.clone()) else { continue };
            if *name != format!("{}/{interface}", device.id) {
                let id = excerpt(&device.id);
                problems.push(Error::new(format!(
                    "more than one device has had the id `{id}`, so this one is `{name}`"
                )));
            }
            let (connection, registry) = (self.connection.clone(), self.registry.clone());
            let follower = Follower::new(name, device.clone(), needs.clone(), connection, registry);
            let task = JoinSet::from_iter([follower.run()]);
            place.insert(Followed { device: device.clone(), task });
        }
        for problem in problems {
            self.registry.report(problem).await;
        }
    }
}
