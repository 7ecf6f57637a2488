//! Finds devices in the descriptions that they, or their bridge, publish.

mod device;
mod follower;
pub(crate) mod home_assistant;
mod kind;
mod names;
mod needs;
mod payload;
mod replay;
mod skipped;
mod twin;
pub(crate) mod zigbee2mqtt;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use rumqttc_v5::QoS;
use serde_json::Value as Tree;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use transom_sdk::{
    Discovery, Error, Host, Interface, OptionError, Options, Registry, Text, excerpt,
};

use self::device::{Device, Listing};
use self::follower::Follower;
pub use self::names::Names;
use self::needs::{Misfit, Needs};
use self::replay::Replay;
use self::skipped::{SkipList, Skipped};
use self::twin::Twin;
use self::zigbee2mqtt::Bridge;
use crate::client::{Connection, Message, Purpose, Subscriber, SubscriberEvent, Target};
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

    fn subscriptions(&self) -> Result<(Vec<Filter>, QoS), Error> {
        let (paths, qos): (Vec<_>, _) = match self.directory {
            // At QoS 1 they would wait in the broker's queue, which drops those that do not fit.
            Directory::HomeAssistant => (home_assistant::paths().collect(), QoS::AtMostOnce),
            Directory::Zigbee2Mqtt => {
                (zigbee2mqtt::PATHS.map(String::from).into(), QoS::AtLeastOnce)
            }
        };
        let filters = paths.iter().map(|path| format!("{}/{path}", self.base).parse());
        Ok((filters.collect::<Result<_, _>>()?, qos))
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
        let (filters, qos) = self.subscriptions()?;
        let mut subscriber = Subscriber::with_qos(&connection, filters.clone(), qos);
        let mut search = Search {
            bridge: Bridge::new(&self.base),
            discovery: *self,
            host,
            registry,
            connection,
            replays: filters.into_iter().map(Replay::new).collect(),
            verification: JoinSet::new(),
            described: Described::default(),
            followed: BTreeMap::new(),
            skipped: SkipList::default(),
        };
        let mut is_subscribed = false;
        loop {
            let (mut next, end) = (Ok(subscriber.next().await), Instant::now() + LONGEST_BURST);
            let has_paused = loop {
                let Ok(event) = next else { break true };
                is_subscribed |= matches!(event, SubscriberEvent::Ready);
                search.handle(event).await;
                if Instant::now() >= end {
                    break false;
                }
                next = timeout(BURST_PAUSE, subscriber.next()).await;
            };
            if is_subscribed && has_paused {
                search.end_replays();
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
    bridge: Bridge,
    /// One for each filter, until they have all ended.
    replays: Vec<Replay>,
    verification: JoinSet<()>,
    described: Described,
    followed: BTreeMap<Text, Followed>,
    skipped: SkipList,
}

/// The devices that fit the interface.
#[derive(Default)]
struct Described {
    by_path: BTreeMap<String, Vec<Device>>,
    count: usize,
}

/// A device that is followed until this is dropped.
struct Followed {
    device: Device,
    task: JoinSet<()>,
}

impl Search {
    async fn handle(&mut self, event: SubscriberEvent) {
        match event {
            SubscriberEvent::Message(message) => match self.read(&message) {
                Ok(listings) => {
                    let before = self.described.count;
                    for (path, devices) in listings {
                        self.describe(&path, devices, message.is_retained);
                    }
                    let replay =
                        self.replays.iter_mut().find(|it| it.filter.matches(&message.topic));
                    if let Some(replay) = replay.filter(|_| message.is_retained) {
                        replay.length += 1;
                        replay.is_of_use |= self.described.count > before;
                    }
                }
                Err(why) => {
                    let problem = format!("{}: {why}", excerpt(&message.topic));
                    self.registry.report(Error::new(problem)).await;
                }
            },
            SubscriberEvent::Problem(why) | SubscriberEvent::Down(why) => {
                self.registry.report(why).await
            }
            SubscriberEvent::Ready => {}
        }
    }

    /// Notes that the broker has sent what it retains.
    fn end_replays(&mut self) {
        self.skipped.sum_up(self.described.count);
        let doubtful = Replay::doubtful(std::mem::take(&mut self.replays));
        if !doubtful.is_empty() {
            let (connection, registry) = (self.connection.clone(), self.registry.clone());
            self.verification.spawn(async move {
                for replay in doubtful {
                    if let Err(why) = replay.verify(&connection).await {
                        registry.report(why).await;
                    }
                }
            });
        }
    }

    /// The descriptions that a message changes, each with its path under the base topic.
    fn read(&mut self, message: &Message) -> Result<Vec<(String, Listing)>, Error> {
        let MqttDiscovery { base, directory, needs, .. } = &self.discovery;
        transom_sdk::MessageBudget::check_json(&message.payload)?;
        let json = match message.payload.is_empty() {
            true => Tree::Null,
            false => serde_json::from_slice(&message.payload).map_err(|why| {
                Error::new(format!("not JSON ({why}): {}", excerpt(&message.payload)))
            })?,
        };
        let path = message.topic.get(base.len() + 1..).unwrap_or_default();
        match directory {
            Directory::HomeAssistant => {
                Ok(vec![(path.to_owned(), home_assistant::devices(path, &json, &needs.zone)?)])
            }
            Directory::Zigbee2Mqtt => self.bridge.read(path, &json),
        }
    }

    /// Replaces what was described at `path`.
    fn describe(&mut self, path: &str, devices: Listing, is_retained: bool) {
        let Described { by_path, count } = &mut self.described;
        *count -= by_path.remove(path).map_or(0, |old| old.len());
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
                Err(Misfit::Unwanted(why)) => self.skipped.pass_over(&name, why, is_retained),
                Err(Misfit::Unusable(why)) => self.skipped.add(Skipped::new(name, why)),
                Ok(_) if *count == MOST_DEVICES => {
                    let why = format!("a discovery has at most {MOST_DEVICES} devices");
                    self.skipped.add(Skipped::new(name, why));
                }
                Ok(device) => {
                    *count += 1;
                    by_path.entry(path.to_owned()).or_default().push(device);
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
        let named = names.assign(interface, self.described.by_path.values().flatten());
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
            let twin = Twin::new(device.clone(), needs.clone(), self.connection.clone());
            let follower = Follower::new(name, twin, self.registry.clone());
            let task = JoinSet::from_iter([follower.run()]);
            place.insert(Followed { device: device.clone(), task });
        }
        for problem in problems {
            self.registry.report(problem).await;
        }
    }
}
