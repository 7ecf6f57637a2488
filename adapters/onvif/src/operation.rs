//! The ONVIF operations that a photo needs: what is asked, and how the answer is read. No I/O.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use roxmltree::Node;
use transom_sdk::Text;

use crate::soap::{children, escape, find, text};
use crate::space::Position;

const DEVICE: &str = "http://www.onvif.org/ver10/device/wsdl";
const MEDIA: &str = "http://www.onvif.org/ver10/media/wsdl";
const PTZ: &str = "http://www.onvif.org/ver20/ptz/wsdl";
const SCHEMA: &str = "http://www.onvif.org/ver10/schema";
const SPACES: &str = "http://www.onvif.org/ver10/tptz";

/// An operation whose answer is a `T`.
pub struct Operation<T> {
    namespace: &'static str,
    pub name: &'static str,
    content: String,
    read: fn(Node) -> Option<T>,
}

impl<T> Operation<T> {
    fn new(namespace: &'static str, name: &'static str, read: fn(Node) -> Option<T>) -> Self {
        Self { namespace, name, content: String::new(), read }
    }

    fn with(mut self, parameter: &str, value: &str) -> Self {
        self.content += &format!("<{parameter}>{}</{parameter}>", escape(value));
        self
    }

    pub fn media_type(&self) -> String {
        format!("application/soap+xml; charset=utf-8; action=\"{}/{}\"", self.namespace, self.name)
    }

    pub fn body(&self) -> String {
        let Self { namespace, name, content, .. } = self;
        format!("<{name} xmlns=\"{namespace}\" xmlns:tt=\"{SCHEMA}\">{content}</{name}>")
    }

    pub fn answer_in(&self, message: Node) -> Option<T> {
        (self.read)(find(message, &format!("{}Response", self.name))?)
    }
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

/// URLs as the camera gives them.
#[derive(Debug, Clone, PartialEq)]
pub struct Services {
    pub media: Option<String>,
    pub ptz: Option<String>,
}

pub fn services() -> Operation<Services> {
    Operation::new(DEVICE, "GetServices", |answer| {
        let of = |namespace| {
            let service =
                children(answer, "Service").find(|it| text(*it, "Namespace") == Some(namespace));
            text(service?, "XAddr").map(Into::into)
        };
        Some(Services { media: of(MEDIA), ptz: of(PTZ) })
    })
    .with("IncludeCapability", "false")
}

/// What cameras had before [`services`].
pub fn capabilities() -> Operation<Services> {
    Operation::new(DEVICE, "GetCapabilities", |answer| {
        let of = |name| text(find(answer, name)?, "XAddr").map(Into::into);
        Some(Services { media: of("Media"), ptz: of("PTZ") })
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
    pub has_ptz: bool,
}

pub fn profiles() -> Operation<Vec<Profile>> {
    Operation::new(MEDIA, "GetProfiles", |answer| {
        let profile = |node| {
            Some(Profile {
                id: Named::read(node)?,
                has_ptz: find(node, "PTZConfiguration").is_some(),
            })
        };
        Some(children(answer, "Profiles").filter_map(profile).collect())
    })
}

pub fn snapshot_uri(profile: &str) -> Operation<String> {
    Operation::new(MEDIA, "GetSnapshotUri", |answer| text(answer, "Uri").map(Into::into))
        .with("ProfileToken", profile)
}

pub fn presets(profile: &str) -> Operation<Vec<Named>> {
    Operation::new(PTZ, "GetPresets", |answer| {
        Some(children(answer, "Preset").filter_map(Named::read).collect())
    })
    .with("ProfileToken", profile)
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
    let mut operation =
        Operation::new(PTZ, "AbsoluteMove", |_| Some(())).with("ProfileToken", profile);
    operation.content += &format!(
        r#"<Position><tt:PanTilt x="{x:.6}" y="{y:.6}" space="{space}"/>{zoom}</Position>"#
    );
    operation
}

/// The position, and whether the head moves. A camera may leave out either.
pub fn status(profile: &str) -> Operation<(Option<Position>, Option<bool>)> {
    fn position(node: Node) -> Option<Position> {
        let get = |axis, name| {
            find(node, axis)?.attribute(name)?.trim().parse().ok().filter(|it: &f64| it.is_finite())
        };
        Some(Position { x: get("PanTilt", "x")?, y: get("PanTilt", "y")?, zoom: get("Zoom", "x") })
    }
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
            find(answer, "Position").and_then(position),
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
        let expected = Services { media: Some("http://a/m".into()), ptz: None };
        assert_eq!(answer(capabilities(), content), Some(expected));
    }
}
