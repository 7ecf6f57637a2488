//! A dimmable lamp that describes itself as a Thing of the Web of Things.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde_json::{Value as Tree, json};

use crate::ptz::Realm;
use crate::web::{Answer, Ask, Content, Media, Method, Server, Signal, Site};
use crate::{Announce, Error, Faults, Login, Protocol};

/// The user, the password and the key of a lamp that wants any.
const SECRET: &str = "lamp";

/// A way in which real Things are reported to behave over HTTP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LampQuirk {
    /// It wants a Digest login, whose user and password are `lamp`.
    Digest,
    /// It wants the token `lamp` in a header of its own, and another header that its forms list.
    KeyHeader,
    /// It wants the key `lamp` in the query.
    KeyQuery,
    /// Its server-sent events have names, and share their stream with pings and a log.
    SharedStream,
    /// Its brightness is observed by the form that reads it, which answers at once.
    PlainObserve,
}

impl LampQuirk {
    /// Each by its name on the command line.
    pub const ALL: &[(&str, Self)] = &[
        ("digest", Self::Digest),
        ("key-header", Self::KeyHeader),
        ("key-query", Self::KeyQuery),
        ("shared-stream", Self::SharedStream),
        ("plain-observe", Self::PlainObserve),
    ];
}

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
    /// None by default.
    pub quirks: Vec<LampQuirk>,
}

impl LampConfig {
    /// A lamp of this name.
    pub fn new(name: impl Into<String>) -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        let (name, quirks) = (name.into(), Vec::new());
        Self { name, protocol: Protocol::Http, listen, announce: Announce::Off, quirks }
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
            description: config.quirks.iter().copied().fold(description(&config), with_quirk),
            quirks: config.quirks.clone(),
            realm: Realm::new(Some(Login { user: SECRET.into(), password: SECRET.into() })),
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

fn with_quirk(mut description: Tree, quirk: LampQuirk) -> Tree {
    let scheme = match quirk {
        LampQuirk::Digest => json!({ "scheme": "digest" }),
        LampQuirk::KeyQuery => json!({ "scheme": "apikey", "name": "key" }),
        LampQuirk::KeyHeader => {
            for (kind, name) in
                [("properties", "brightness"), ("actions", "dim"), ("events", "pressed")]
            {
                description[kind][name]["forms"][0]["htv:headers"] =
                    json!([{ "htv:fieldName": "X-Site", "htv:fieldValue": "north" }]);
            }
            json!({ "scheme": "bearer", "name": "X-Token" })
        }
        LampQuirk::SharedStream => {
            let forms = description["events"]["pressed"]["forms"].clone();
            description["events"]["log"] = json!({ "data": { "type": "string" }, "forms": forms });
            return description;
        }
        LampQuirk::PlainObserve => {
            description["properties"]["brightness"]["forms"][0]["op"] =
                json!(["readproperty", "writeproperty", "observeproperty"]);
            return description;
        }
    };
    description["securityDefinitions"]["login"] = scheme;
    description["security"] = "login".into();
    description
}

struct Firmware {
    description: Tree,
    quirks: Vec<LampQuirk>,
    realm: Realm,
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

    fn event_name(&self) -> Option<&'static str> {
        self.quirks.contains(&LampQuirk::SharedStream).then_some("pressed")
    }

    fn challenge(&self, request: &Parts) -> Option<Response> {
        let has = |name, value: &str| request.headers.get(name).is_some_and(|it| it == value);
        let forbidden = || Some(StatusCode::FORBIDDEN.into_response());
        let mut quirks = self.quirks.iter().filter(|_| request.uri.path().starts_with("/api/"));
        quirks.find_map(|quirk| match quirk {
            LampQuirk::Digest if !self.realm.admits(request) => Some(self.realm.challenge()),
            LampQuirk::KeyHeader if !(has("x-token", SECRET) && has("x-site", "north")) => {
                forbidden()
            }
            LampQuirk::KeyQuery if request.uri.query() != Some(&format!("key={SECRET}")) => {
                forbidden()
            }
            _ => None,
        })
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
