//! Finds devices in the descriptions that they, or their bridge, publish.

mod device;
mod follower;
pub(crate) mod home_assistant;
mod needs;
mod twin;
pub(crate) mod zigbee2mqtt;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value as Tree;
use tokio::task::JoinSet;
use transom_sdk::{
    Discovery, Error, Host, Interface, OptionError, Options, Registry, Text, excerpt,
};

use self::device::Device;
use self::follower::Follower;
use self::needs::Needs;
use crate::client::{Connection, Heard, Message, Purpose, Tap, Target};
use crate::topic::{self, Filter};

const MOST_DEVICES: usize = 2048;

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
}

/// A device that is followed until this is dropped.
struct Followed {
    /// The topic that described it.
    origin: String,
    device: Device,
    task: JoinSet<()>,
}

impl MqttDiscovery {
    pub fn new(
        target: Target,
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
        Ok(Self { target, directory, base, interface: interface.name.clone(), needs })
    }

    fn filters(&self) -> Result<Vec<Filter>, Error> {
        let paths: &[_] = match self.directory {
            Directory::HomeAssistant => &["+/+/config", "+/+/+/config"],
            Directory::Zigbee2Mqtt => &["bridge/devices"],
        };
        paths.iter().map(|path| format!("{}/{path}", self.base).parse()).collect()
    }

    /// The devices of a message that implement the interface, by their names as services.
    fn described(&self, message: &Message) -> Result<BTreeMap<Text, Device>, Error> {
        if message.payload.is_empty() {
            return Ok(BTreeMap::new());
        }
        let json: Tree = serde_json::from_slice(&message.payload).map_err(|why| {
            Error::new(format!("not JSON ({why}): {}", excerpt(&message.payload)))
        })?;
        let path = message.topic.get(self.base.len() + 1..).unwrap_or_default();
        let devices = match self.directory {
            Directory::HomeAssistant => home_assistant::devices(path, &json)?,
            Directory::Zigbee2Mqtt => zigbee2mqtt::devices(&self.base, &json)?,
        };
        // A service has one interface, and a device may well fit several.
        let named = |device: Device| (format!("{}/{}", device.id, self.interface).into(), device);
        Ok(devices.into_iter().filter_map(|device| self.needs.fit(device)).map(named).collect())
    }

    async fn revise(
        &self,
        followed: &mut BTreeMap<Text, Followed>,
        message: &Message,
        connection: &Arc<Connection>,
        registry: &Arc<dyn Registry>,
    ) -> Result<(), Error> {
        let described = self.described(message)?;
        let outdated = followed.extract_if(.., |name, old| match described.get(name) {
            Some(new) => *new != old.device,
            None => old.origin == message.topic,
        });
        for (name, mut old) in outdated.collect::<Vec<_>>() {
            old.task.shutdown().await;
            registry.lost(&name).await;
        }
        let mut outcome = Ok(());
        for (name, device) in described {
            if let Some(known) = followed.get_mut(&name) {
                known.origin.clone_from(&message.topic);
            } else if followed.len() == MOST_DEVICES {
                outcome =
                    Err(Error::new(format!("a discovery has at most {MOST_DEVICES} devices")));
            } else if let Ok(filters) = device.filters().map_err(|why| outcome = Err(why)) {
                let (needs, connection) = (self.needs.clone(), connection.clone());
                let follower = Follower::new(
                    name.clone(),
                    device.clone(),
                    needs,
                    connection,
                    registry.clone(),
                );
                let task = JoinSet::from_iter([follower.run(filters)]);
                followed.insert(name, Followed { origin: message.topic.clone(), device, task });
            }
        }
        outcome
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
        let mut followed = BTreeMap::new();
        loop {
            let problem = match tap.next().await {
                Heard::Message(message) => {
                    let revised =
                        self.revise(&mut followed, &message, &connection, &registry).await;
                    revised
                        .err()
                        .map(|why| Error::new(format!("{}: {why}", excerpt(&message.topic))))
                }
                Heard::Problem(why) | Heard::Down(why) => Some(why),
                Heard::Ready => None,
            };
            if let Some(problem) = problem {
                registry.report(problem).await;
            }
        }
    }
}
