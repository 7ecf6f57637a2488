//! The ONVIF operations that a photo needs: what is asked, and how the answer is read. No I/O.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use roxmltree::Node;
use transom_sdk::Text;

use crate::soap::{self, all, children, escape, find, text};
use crate::space::{Position, Ranges, Span};

const DEVICE: &str = "http://www.onvif.org/ver10/device/wsdl";
const MEDIA: &str = "http://www.onvif.org/ver10/media/wsdl";
const MEDIA2: &str = "http://www.onvif.org/ver20/media/wsdl";
pub const EVENTS: &str = "http://www.onvif.org/ver10/events/wsdl";
const PTZ: &str = "http://www.onvif.org/ver20/ptz/wsdl";
const SCHEMA: &str = "http://www.onvif.org/ver10/schema";
const SPACES: &str = "http://www.onvif.org/ver10/tptz";

/// An operation whose answer is a `T`.
pub struct Operation<T> {
    namespace: &'static str,
    pub name: &'static str,
    /// How long it asks the camera to wait before the answer.
    pub wait: Duration,
    /// The action and the recipient, for the event service, which wants them as WS-Addressing.
    addressing: Option<(String, Reference)>,
    content: String,
    read: fn(Node) -> Option<T>,
}

impl<T> Operation<T> {
    pub fn new(namespace: &'static str, name: &'static str, read: fn(Node) -> Option<T>) -> Self {
        Self {
            namespace,
            name,
            wait: Duration::ZERO,
            addressing: None,
            content: String::new(),
            read,
        }
    }

    pub fn with(self, parameter: &str, value: &str) -> Self {
        self.with_xml(parameter, &escape(value))
    }

    fn with_xml(mut self, parameter: &str, xml: &str) -> Self {
        self.content += &format!("<{parameter}>{xml}</{parameter}>");
        self
    }

    pub fn addressed(self, action: String, to: &Reference) -> Self {
        Self { addressing: Some((action, to.clone())), ..self }
    }

    /// All but the event service's ask for something, or name an absolute position.
    pub fn is_repeatable(&self) -> bool {
        self.addressing.is_none()
    }

    pub fn media_type(&self) -> String {
        let action = match &self.addressing {
            Some((action, _)) => action.clone(),
            None => format!("{}/{}", self.namespace, self.name),
        };
        format!("application/soap+xml; charset=utf-8; action=\"{action}\"")
    }

    pub fn header(&self) -> Result<String, getrandom::Error> {
        let Some((action, to)) = &self.addressing else { return Ok(String::new()) };
        let id = soap::message_id(soap::random()?);
        Ok(soap::addressing(soap::ADDRESSING, &id, &to.address, action) + &to.parameters)
    }

    pub fn body(&self) -> String {
        let Self { namespace, name, content, .. } = self;
        format!("<{name} xmlns=\"{namespace}\" xmlns:tt=\"{SCHEMA}\">{content}</{name}>")
    }

    pub fn answer_in(&self, message: Node) -> Option<T> {
        (self.read)(find(message, &format!("{}Response", self.name))?)
    }
}

/// How a camera names a subscription.
#[derive(Debug, Clone, PartialEq)]
pub struct Reference {
    pub address: String,
    /// Headers that each request must repeat, where subscriptions share an address.
    pub parameters: String,
}

/// The camera's clock, if it tells it in UTC.
pub fn time() -> Operation<Option<Timestamp>> {
    fn utc(answer: Node) -> Option<Timestamp> {
        let utc = find(answer, "UTCDateTime")?;
        let part = |name| text(utc, name)?.parse().ok();
        let (year, month, day) = (text(utc, "Year")?.parse().ok()?, part("Month")?, part("Day")?);
        let time =
            DateTime::new(year, month, day, part("Hour")?, part("Minute")?, part("Second")?, 0);
        Offset::UTC.to_timestamp(time.ok()?).ok()
    }
    Operation::new(DEVICE, "GetSystemDateAndTime", |answer| Some(utc(answer)))
}

/// The two versions of the media service.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Media {
    V1,
    V2,
}

impl Media {
    fn namespace(self) -> &'static str {
        match self {
            Self::V1 => MEDIA,
            Self::V2 => MEDIA2,
        }
    }
}

/// URLs as the camera gives them.
#[derive(Debug, Clone, PartialEq)]
pub struct Services {
    pub media: Vec<(Media, String)>,
    pub ptz: Option<String>,
    pub events: Option<String>,
}

pub fn services() -> Operation<Services> {
    Operation::new(DEVICE, "GetServices", |answer| {
        let of = |namespace| {
            let service =
                children(answer, "Service").find(|it| text(*it, "Namespace") == Some(namespace));
            text(service?, "XAddr").map(Into::into)
        };
        let media = [Media::V1, Media::V2].into_iter();
        let media = media.filter_map(|it| Some((it, of(it.namespace())?))).collect();
        Some(Services { media, ptz: of(PTZ), events: of(EVENTS) })
    })
    .with("IncludeCapability", "false")
}

/// What cameras had before [`services`].
pub fn capabilities() -> Operation<Services> {
    Operation::new(DEVICE, "GetCapabilities", |answer| {
        let of = |name| text(find(answer, name)?, "XAddr").map(Into::into);
        let media = of("Media").map(|url| (Media::V1, url)).into_iter().collect();
        Some(Services { media, ptz: of("PTZ"), events: of("Events") })
    })
    .with("Category", "All")
}

/// A profile or a preset.
#[derive(Debug, Clone, PartialEq)]
pub struct Named {
    pub token: Text,
    pub name: Text,
}

impl Named {
    fn read(node: Node) -> Option<Self> {
        let name =
            children(node, "Name").next().and_then(|name| name.text()).unwrap_or_default().trim();
        Some(Self { token: node.attribute("token")?.into(), name: name.into() })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Profile {
    pub id: Named,
    pub ptz: Option<PtzConfiguration>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PtzConfiguration {
    pub token: Text,
    pub limits: Ranges,
}

pub fn profiles(media: Media) -> Operation<Vec<Profile>> {
    fn profile(node: Node) -> Option<Profile> {
        let ptz = find(node, "PTZConfiguration").or_else(|| find(node, "PTZ")).map(|ptz| {
            let limits = read_ranges(ptz, "PanTiltLimits", "ZoomLimits");
            PtzConfiguration { token: ptz.attribute("token").unwrap_or_default().into(), limits }
        });
        Some(Profile { id: Named::read(node)?, ptz })
    }
    let operation = Operation::new(media.namespace(), "GetProfiles", |answer| {
        Some(children(answer, "Profiles").filter_map(profile).collect())
    });
    match media {
        Media::V1 => operation,
        Media::V2 => operation.with("Type", "All"),
    }
}

/// The ranges of the generic spaces.
pub fn ranges(configuration: &str) -> Operation<Ranges> {
    Operation::new(PTZ, "GetConfigurationOptions", |answer| {
        Some(read_ranges(answer, "AbsolutePanTiltPositionSpace", "AbsoluteZoomPositionSpace"))
    })
    .with("ConfigurationToken", configuration)
}

fn read_ranges(node: Node, pan_tilt: &str, zoom: &str) -> Ranges {
    let generic = |name| {
        all(node, name).find(|it| text(*it, "URI").is_none_or(|uri| uri.ends_with("GenericSpace")))
    };
    let span = |space, axis| {
        let end = |name| text(find(space, axis)?, name)?.parse().ok();
        Span::new(end("Min")?, end("Max")?)
    };
    Ranges {
        pan_tilt: generic(pan_tilt).and_then(|it| span(it, "XRange").zip(span(it, "YRange"))),
        zoom: generic(zoom).and_then(|it| span(it, "XRange")),
    }
}

/// A camera with no such URI may answer with an empty one, or none.
fn read_uri(answer: Node) -> Option<String> {
    Some(text(answer, "Uri").unwrap_or_default().into())
}

pub fn snapshot_uri(media: Media, profile: &str) -> Operation<String> {
    Operation::new(media.namespace(), "GetSnapshotUri", read_uri).with("ProfileToken", profile)
}

/// The URI for RTSP over TCP.
pub fn stream_uri(media: Media, profile: &str) -> Operation<String> {
    const SETUP: &str = "<tt:Stream>RTP-Unicast</tt:Stream>\
        <tt:Transport><tt:Protocol>RTSP</tt:Protocol></tt:Transport>";
    let operation = Operation::new(media.namespace(), "GetStreamUri", read_uri);
    match media {
        Media::V1 => operation.with_xml("StreamSetup", SETUP),
        Media::V2 => operation.with("Protocol", "RTSP"),
    }
    .with("ProfileToken", profile)
}

#[derive(Debug, Clone, PartialEq)]
pub struct Preset {
    pub id: Named,
    pub position: Option<Position>,
}

pub fn presets(profile: &str) -> Operation<Vec<Preset>> {
    Operation::new(PTZ, "GetPresets", |answer| {
        let preset = |node| Some(Preset { id: Named::read(node)?, position: read_position(node) });
        Some(children(answer, "Preset").filter_map(preset).collect())
    })
    .with("ProfileToken", profile)
}

fn read_position(node: Node) -> Option<Position> {
    let get = |axis, name| {
        find(node, axis)?.attribute(name)?.trim().parse().ok().filter(|it: &f64| it.is_finite())
    };
    Some(Position { x: get("PanTilt", "x")?, y: get("PanTilt", "y")?, zoom: get("Zoom", "x") })
}

pub fn go_to_preset(profile: &str, preset: &str) -> Operation<()> {
    Operation::new(PTZ, "GotoPreset", |_| Some(()))
        .with("ProfileToken", profile)
        .with("PresetToken", preset)
}

pub fn move_to(profile: &str, Position { x, y, zoom }: Position) -> Operation<()> {
    let zoom = zoom.map_or_else(String::new, |x| {
        format!(r#"<tt:Zoom x="{x:.6}" space="{SPACES}/ZoomSpaces/PositionGenericSpace"/>"#)
    });
    let space = format!("{SPACES}/PanTiltSpaces/PositionGenericSpace");
    let position = format!(r#"<tt:PanTilt x="{x:.6}" y="{y:.6}" space="{space}"/>{zoom}"#);
    Operation::new(PTZ, "AbsoluteMove", |_| Some(()))
        .with("ProfileToken", profile)
        .with_xml("Position", &position)
}

/// The position, and whether the head moves. A camera may leave out either.
pub fn status(profile: &str) -> Operation<(Option<Position>, Option<bool>)> {
    fn is_moving(node: Node) -> Option<bool> {
        let says = |word: &str| {
            node.descendants()
                .filter_map(|it| it.text())
                .any(|it| it.trim().eq_ignore_ascii_case(word))
        };
        if says("MOVING") {
            Some(true)
        } else {
            (says("IDLE") && !says("UNKNOWN")).then_some(false)
        }
    }
    Operation::new(PTZ, "GetStatus", |answer| {
        Some((
            find(answer, "Position").and_then(read_position),
            find(answer, "MoveStatus").and_then(is_moving),
        ))
    })
    .with("ProfileToken", profile)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::soap::parse;

    fn answer<T>(operation: Operation<T>, content: &str) -> Option<T> {
        let message = format!("<{0}Response>{content}</{0}Response>", operation.name);
        parse(message.as_bytes(), |root| operation.answer_in(root))
    }

    #[test]
    fn a_status_may_lack_any_part() {
        let at = r#"<Position><PanTilt x="0.5" y="-1"/></Position>"#;
        let position = Some(Position { x: 0.5, y: -1.0, zoom: None });
        let moving = "<MoveStatus><PanTilt>IDLE</PanTilt><Zoom>MOVING</Zoom></MoveStatus>";
        for (content, expected) in [
            (at, (position, None)),
            (moving, (None, Some(true))),
            (&moving.replace("MOVING", "UNKNOWN"), (None, None)),
            ("<MoveStatus>idle</MoveStatus>", (None, Some(false))),
            (&at.replace("0.5", "NaN"), (None, None)),
        ] {
            assert_eq!(answer(status("p"), content), Some(expected), "{content}");
        }
    }

    #[test]
    fn an_old_camera_lists_its_services_as_capabilities() {
        let content = "<Capabilities><Media><XAddr> http://a/m </XAddr></Media></Capabilities>";
        let expected =
            Services { media: vec![(Media::V1, "http://a/m".into())], ptz: None, events: None };
        assert_eq!(answer(capabilities(), content), Some(expected));
    }
}
