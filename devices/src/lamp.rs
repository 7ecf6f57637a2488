//! A dimmable lamp that describes itself as a Thing of the Web of Things.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use serde_json::{Value as Tree, json};

use crate::web::{Answer, Ask, Content, Media, Method, Server, Signal, Site};
use crate::{Announce, Error, Faults, Protocol};

/// How to set up a [`Lamp`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LampConfig {
    /// The instance name, and the description's title.
    pub name: String,
    /// HTTP by default, announced as `_wot._tcp`. CoAP is announced as `_wot._udp`.
    pub protocol: Protocol,
    /// Where it listens: a free port of 127.0.0.1 by default.
    pub listen: SocketAddr,
    /// Where it announces itself: nowhere by default.
    pub announce: Announce,
}

impl LampConfig {
    /// A lamp of this name.
    pub fn new(name: impl Into<String>) -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        Self { name: name.into(), protocol: Protocol::Http, listen, announce: Announce::Off }
    }
}

/// A running lamp, with the property `brightness`, the action `dim` and the event `pressed`.
///
/// None is where the plain convention would look: only its description, at `/td`, leads to them.
pub struct Lamp {
    firmware: Arc<Firmware>,
    server: Server,
}

impl Lamp {
    /// Starts to listen, and then announces itself.
    pub async fn start(config: LampConfig) -> Result<Self, Error> {
        let firmware = Arc::new(Firmware {
            description: description(&config),
            brightness: AtomicU8::new(100),
            pressed: Signal::new("api/button", Content::json(0.into())),
        });
        let mut server =
            Server::start(firmware.clone(), config.protocol, config.listen, None).await?;
        let service_type =
            if config.protocol == Protocol::Coap { "_wot._udp" } else { "_wot._tcp" };
        let txt = [("td", "/td"), ("type", "Thing")];
        server.announce(&config.announce, (&config.name, service_type), &txt)?;
        Ok(Self { firmware, server })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// The switch that makes it misbehave.
    pub fn faults(&self) -> &Faults {
        &self.server.faults
    }

    /// How bright it is, in percent. It starts at 100.
    pub fn brightness(&self) -> u8 {
        self.firmware.brightness.load(Ordering::Relaxed)
    }

    /// Raises the event `pressed`.
    pub fn press(&self, times: u32) {
        self.firmware.pressed.raise(Content::json(times.into()));
    }
}

fn description(config: &LampConfig) -> Tree {
    let percent = json!({ "type": "integer", "minimum": 0, "maximum": 100 });
    let subprotocol = if config.protocol == Protocol::Coap { "cov:observe" } else { "sse" };
    json!({
        "@context": "https://www.w3.org/2022/wot/td/v1.1",
        "title": config.name,
        "base": "/api/",
        "securityDefinitions": { "open": { "scheme": "nosec" } },
        "security": "open",
        "properties": {
            "brightness": { "type": "integer", "forms": [{ "href": "level" }] },
        },
        "actions": {
            "dim": {
                "input": { "type": "object", "properties": { "by": percent }, "required": ["by"] },
                "output": { "type": "object", "properties": { "brightness": percent } },
                "forms": [{ "href": "level/down" }],
            },
        },
        "events": {
            "pressed": {
                "data": { "type": "integer" },
                "forms": [{ "href": "button", "subprotocol": subprotocol }],
            },
        },
    })
}

struct Firmware {
    description: Tree,
    brightness: AtomicU8,
    pressed: Signal,
}

impl Site for Firmware {
    fn links(&self) -> String {
        r#"</td>;rt="wot.thing";ct=432"#.into()
    }

    fn signal(&self) -> &Signal {
        &self.pressed
    }

    async fn answer(&self, ask: &Ask) -> Answer {
        let body: Tree = serde_json::from_slice(&ask.body).unwrap_or_default();
        let brightness = self.brightness.load(Ordering::Relaxed);
        let (wanted, is_answered) = match (ask.path.as_str(), ask.method) {
            ("td" | ".well-known/wot", Method::Get) => {
                let description = self.description.to_string().into();
                return Answer::Content(Content(Media::THING_DESCRIPTION, description));
            }
            ("api/level", Method::Get) => return Answer::json(brightness.into()),
            ("api/level", Method::Put) => (percent(&body), false),
            ("api/level/down", Method::Post) => {
                (percent(&body["by"]).map(|by| brightness.saturating_sub(by)), true)
            }
            ("td" | "api/level" | "api/level/down", _) => return Answer::MethodNotAllowed,
            _ => return Answer::NotFound,
        };
        let Some(wanted) = wanted else { return Answer::BadRequest("expected 0 to 100".into()) };
        self.brightness.store(wanted, Ordering::Relaxed);
        if is_answered { Answer::json(json!({ "brightness": wanted })) } else { Answer::Done }
    }
}

fn percent(json: &Tree) -> Option<u8> {
    u8::try_from(json.as_u64()?).ok().filter(|percent| *percent <= 100)
}
