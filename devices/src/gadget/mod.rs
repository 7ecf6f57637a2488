//! Off-the-shelf MQTT devices: a motion sensor, a thermometer and a relay, in a maker's own dialect.

mod esphome;
mod shelly;
mod tasmota;
mod zigbee2mqtt;

use std::str::FromStr;
use std::time::Duration;

use rumqttc::{AsyncClient, Event, EventLoop, LastWill, MqttOptions, Packet, PublishOptions, QoS};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::fault::Manner;
use crate::sensor::Broker;
use crate::{Error, Faults};

const RECONNECT: Duration = Duration::from_millis(200);

/// Whose firmware a [`Gadget`] has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Make {
    /// A bridge with the devices `NAME/pir` and `NAME/plug`.
    Zigbee2Mqtt,
    /// Tasmota, whose topic is its name.
    Tasmota,
    /// A second-generation Shelly, whose prefix is its name.
    Shelly,
    /// An ESPHome node, which describes itself to Home Assistant.
    EspHome,
}

impl FromStr for Make {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self, Error> {
        match word {
            "zigbee2mqtt" => Ok(Self::Zigbee2Mqtt),
            "tasmota" => Ok(Self::Tasmota),
            "shelly" => Ok(Self::Shelly),
            "esphome" => Ok(Self::EspHome),
            _ => Err(Error(format!("there is no make `{word}`"))),
        }
    }
}

/// A habit of real devices that a [`Gadget`] can be given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum GadgetQuirk {
    /// Zigbee2MQTT also has `NAME/door`, a lock, and `NAME/valve`, which poses as a switch.
    LockAndValve,
    /// Zigbee2MQTT's plug has the channels `l1`, which works the relay, and `l2`.
    TwoGang,
    /// Zigbee2MQTT has the group `NAME/all`, whose member is the plug.
    Group,
    /// Zigbee2MQTT's sensor can be asked for its temperature, and is never awake to answer.
    Sleepy,
    /// Zigbee2MQTT publishes motion from its cache when it starts.
    CachedStart,
    /// ESPHome's ids have no part that is the node's own.
    SharedIds,
    /// The node has a bell that motion presses, as a blanked sensor, an event and a trigger.
    Buttons,
    /// The node's motion is a radio code, on a topic that also has other senders' codes.
    SharedTopic,
    /// The node's readings are JSON, and need templates.
    Templates,
    /// The node first describes 5,500 other sensors.
    Crowd,
    /// The node has a counter of motions, whose template adds each to `this.state`.
    RunningTotal,
    /// The node's relay is also described as a lock, which jams when it is told to lock.
    JammingLock,
}

impl GadgetQuirk {
    /// Each with its name on the command line.
    pub const ALL: &[(&str, Self)] = &[
        ("lock-and-valve", Self::LockAndValve),
        ("two-gang", Self::TwoGang),
        ("group", Self::Group),
        ("sleepy", Self::Sleepy),
        ("cached-start", Self::CachedStart),
        ("shared-ids", Self::SharedIds),
        ("buttons", Self::Buttons),
        ("shared-topic", Self::SharedTopic),
        ("templates", Self::Templates),
        ("crowd", Self::Crowd),
        ("running-total", Self::RunningTotal),
        ("jamming-lock", Self::JammingLock),
    ];

    fn make(self) -> Make {
        match self {
            Self::LockAndValve | Self::TwoGang | Self::Group | Self::Sleepy | Self::CachedStart => {
                Make::Zigbee2Mqtt
            }
            _ => Make::EspHome,
        }
    }
}

/// What a device senses and does.
#[derive(Clone, Copy)]
struct State {
    has_motion: bool,
    is_on: bool,
    celsius: f64,
}

struct Message {
    topic: String,
    payload: String,
    is_retained: bool,
}

fn live(topic: String, payload: impl ToString) -> Message {
    Message { topic, payload: payload.to_string(), is_retained: false }
}

fn retained(topic: String, payload: impl ToString) -> Message {
    Message { is_retained: true, ..live(topic, payload) }
}

fn on_off(is_on: bool) -> &'static str {
    if is_on { "ON" } else { "OFF" }
}

/// What a relay that `is_on` becomes at this word.
fn switched(word: &str, is_on: bool) -> Option<bool> {
    match word.trim().to_uppercase().as_str() {
        "ON" => Some(true),
        "OFF" => Some(false),
        "TOGGLE" => Some(!is_on),
        _ => None,
    }
}

/// A dialect, with no I/O.
trait Firmware: Send + Sync {
    fn will(&self) -> Message;
    /// The filter that its commands come on.
    fn commands(&self) -> String;
    fn hello(&self, state: State) -> Vec<Message>;
    fn motion(&self, state: State) -> Vec<Message>;
    fn telemetry(&self, state: State) -> Vec<Message>;
    fn obey(&self, topic: &str, payload: &str, state: &mut State) -> Vec<Message>;
}

enum Stimulus {
    Motion(bool),
    Telemetry(f64),
    Command(String, String),
}

/// A running device, which loses its power when it is dropped.
pub struct Gadget {
    faults: Faults,
    stimuli: mpsc::Sender<Stimulus>,
    state: watch::Receiver<State>,
    _running: AbortOnDropHandle<()>,
}

impl Gadget {
    /// Starts a device, which keeps connecting to the broker at `mqtt://[user:password@]host[:port]`.
    pub fn start(make: Make, name: &str, broker: &str) -> Result<Self, Error> {
        Self::with_quirks(make, name, broker, &[])
    }

    /// Starts a device that has these quirks, which must be of its make.
    pub fn with_quirks(
        make: Make,
        name: &str,
        broker: &str,
        quirks: &[GadgetQuirk],
    ) -> Result<Self, Error> {
        let is_foreign = |quirk: &GadgetQuirk| quirks.contains(quirk) && quirk.make() != make;
        if let Some((word, quirk)) = GadgetQuirk::ALL.iter().find(|(_, quirk)| is_foreign(quirk)) {
            return Err(Error(format!("only {:?} has the quirk `{word}`", quirk.make())));
        }
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Err(Error("a device's name is of letters, digits, `-` and `_`".into()));
        }
        let firmware: Box<dyn Firmware> = match make {
            Make::Zigbee2Mqtt => {
                Box::new(zigbee2mqtt::Bridge { name: name.into(), quirks: quirks.into() })
            }
            Make::Tasmota => Box::new(tasmota::Tasmota(name.into())),
            Make::Shelly => Box::new(shelly::Shelly(name.into())),
            Make::EspHome => Box::new(esphome::Node { name: name.into(), quirks: quirks.into() }),
        };
        let mut options = Broker::parse(broker)?.options(format!("{make:?}-{name}"));
        let will = firmware.will();
        options.set_last_will(LastWill::new(will.topic, will.payload, QoS::AtLeastOnce, true));
        options.set_keep_alive(10);
        let (stimuli, inbox) = mpsc::channel(256);
        let (sender, state) =
            watch::channel(State { has_motion: false, is_on: false, celsius: 21.5 });
        let faults = Faults::default();
        let board = Board {
            firmware,
            options,
            state: sender,
            faults: faults.clone(),
            stimuli: stimuli.clone(),
        };
        Ok(Self {
            faults,
            stimuli,
            state,
            _running: AbortOnDropHandle::new(tokio::spawn(board.run(inbox))),
        })
    }

    /// Its faults.
    pub fn faults(&self) -> &Faults {
        &self.faults
    }

    /// Has it report that someone moves, or no longer does.
    pub fn sense(&self, has_motion: bool) {
        _ = self.stimuli.try_send(Stimulus::Motion(has_motion));
    }

    /// Has it make its routine report, with this temperature.
    pub fn report(&self, celsius: f64) {
        _ = self.stimuli.try_send(Stimulus::Telemetry(celsius));
    }

    /// Waits until its relay is on, or off.
    pub async fn switched(&self, is_on: bool) {
        _ = self.state.clone().wait_for(|state| state.is_on == is_on).await;
    }
}

struct Board {
    firmware: Box<dyn Firmware>,
    options: MqttOptions,
    state: watch::Sender<State>,
    faults: Faults,
    stimuli: mpsc::Sender<Stimulus>,
}

impl Board {
    async fn run(self, mut inbox: mpsc::Receiver<Stimulus>) {
        loop {
            if let Some(why) = self.faults.while_powered(self.connected(&mut inbox)).await {
                tracing::debug!("no broker: {why}");
                tokio::time::sleep(RECONNECT).await;
            }
        }
    }

    async fn connected(&self, inbox: &mut mpsc::Receiver<Stimulus>) -> Error {
        let (client, events) =
            match AsyncClient::builder(self.options.clone()).capacity(64).try_build() {
                Ok(parts) => parts,
                Err(why) => return Error(why.to_string()),
            };
        let (is_up, mut up) = watch::channel(false);
        let work = async {
            _ = client.subscribe(self.firmware.commands(), QoS::AtLeastOnce).await;
            _ = up.wait_for(|&is_up| is_up).await;
            let state = *self.state.borrow();
            publish(&client, self.firmware.hello(state), None).await;
            while let Some(stimulus) = inbox.recv().await {
                match self.faults.manner().await {
                    Manner::Honest => publish(&client, self.react(stimulus), None).await,
                    Manner::Noise(noise) => {
                        publish(&client, self.react(stimulus), Some(noise)).await
                    }
                    Manner::Silent => {}
                }
            }
            Error("it was stopped".into())
        };
        tokio::select! {
            why = work => why,
            why = self.listen(events, is_up) => why,
        }
    }

    async fn listen(&self, mut events: EventLoop, is_up: watch::Sender<bool>) -> Error {
        loop {
            match events.poll().await {
                Ok(Event::Incoming(Packet::SubAck(_))) => _ = is_up.send(true),
                Ok(Event::Incoming(Packet::Publish(message))) => {
                    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
                    _ = self
                        .stimuli
                        .try_send(Stimulus::Command(text(&message.topic), text(&message.payload)));
                }
                Ok(_) => {}
                Err(why) => return Error(why.to_string()),
            }
        }
    }

    fn react(&self, stimulus: Stimulus) -> Vec<Message> {
        let mut state = *self.state.borrow();
        let messages = match stimulus {
            Stimulus::Motion(has_motion) => {
                state.has_motion = has_motion;
                self.firmware.motion(state)
            }
            Stimulus::Telemetry(celsius) => {
                state.celsius = celsius;
                self.firmware.telemetry(state)
            }
            Stimulus::Command(topic, payload) => self.firmware.obey(&topic, &payload, &mut state),
        };
        self.state.send_replace(state);
        messages
    }
}

async fn publish(client: &AsyncClient, messages: Vec<Message>, noise: Option<Vec<u8>>) {
    for Message { topic, payload, is_retained } in messages {
        let how = PublishOptions::new(QoS::AtLeastOnce).retain(is_retained && noise.is_none());
        _ = client.publish(topic, noise.clone().unwrap_or(payload.into_bytes()), how).await;
    }
}
