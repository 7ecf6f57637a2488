//! The device, media and PTZ services. An operation is taken only at its own service's URL, and in
//! its own namespace.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use jiff::SignedDuration;
use jiff::tz::Offset;
use roxmltree::Node;

use super::OnvifQuirk::{self, *};
use super::{Firmware, element, escaped, events};

pub const SCHEMA: &str = "http://www.onvif.org/ver10/schema";
const DEVICE: &str = "http://www.onvif.org/ver10/device/wsdl";
const MEDIA: &str = "http://www.onvif.org/ver10/media/wsdl";
const MEDIA2: &str = "http://www.onvif.org/ver20/media/wsdl";
const PTZ: &str = "http://www.onvif.org/ver20/ptz/wsdl";
const GENERIC_SPACE: &str = "http://www.onvif.org/ver10/tptz/PanTiltSpaces/PositionGenericSpace";
const COMMANDS: [(&str, &str); 3] = [("70", ""), ("94", "Remote reboot"), ("95", "Call OSD menu")];
const TRANSLATED_COMMANDS: [(&str, &str); 3] =
    [("39", "Tagmodus"), ("94", "Neustart"), ("95", "OSD-Menü aufrufen")];
const POSITION_REFRESH: Duration = Duration::from_millis(800);

/// The content of an answer, or the subcode of a fault.
type Answer = Result<String, &'static str>;

fn services(camera: &Firmware) -> [(&'static str, &'static str); 4] {
    [
        (DEVICE, "/onvif/device_service"),
        (if camera.has(Media2Only) { MEDIA2 } else { MEDIA }, "/onvif/media"),
        (PTZ, "/onvif/ptz"),
        (events::EVENTS, events::PATH),
    ]
}

pub fn answer(camera: &Firmware, path: &str, request: Node) -> Answer {
    let (namespace, name) =
        (request.tag_name().namespace().unwrap_or_default(), request.tag_name().name());
    let profile = element(request, namespace, "ProfileToken").and_then(|it| it.text());
    let content = match (namespace, profile) {
        _ if !services(camera).contains(&(namespace, path)) => Err("ActionNotSupported"),
        (DEVICE, _) => device(camera, name),
        (MEDIA | MEDIA2, None | Some("main" | "preview")) => media(camera, name),
        (PTZ, None | Some("main")) => ptz(camera, name, request),
        _ => Err("NoProfile"),
    }?;
    Ok(format!(r#"<m:{name}Response xmlns:m="{namespace}">{content}</m:{name}Response>"#))
}

fn device(camera: &Firmware, operation: &str) -> Answer {
    const TIME: &str = "<m:SystemDateAndTime><tt:DateTimeType>Manual</tt:DateTimeType>\
        <tt:DaylightSavings>false</tt:DaylightSavings><tt:UTCDateTime>\
        <tt:Time><tt:Hour>%-H</tt:Hour><tt:Minute>%-M</tt:Minute><tt:Second>%-S</tt:Second></tt:Time>\
        <tt:Date><tt:Year>%Y</tt:Year><tt:Month>%-m</tt:Month><tt:Day>%-d</tt:Day></tt:Date>\
        </tt:UTCDateTime></m:SystemDateAndTime>";
    let service = |(namespace, path)| {
        format!(
            "<m:Service><m:Namespace>{namespace}</m:Namespace><m:XAddr>{}{path}</m:XAddr>\
             <m:Version><tt:Major>2</tt:Major><tt:Minor>60</tt:Minor></m:Version></m:Service>",
            camera.origin(None)
        )
    };
    match operation {
        "GetSystemDateAndTime" => {
            let zone = SignedDuration::from_hours(if camera.has(ClockLies) { 8 } else { 0 });
            Ok(Offset::UTC.to_datetime(camera.now() + zone).strftime(TIME).to_string())
        }
        "GetServices" => Ok(services(camera).map(service).concat()),
        _ => Err("ActionNotSupported"),
    }
}

fn media(camera: &Firmware, operation: &str) -> Answer {
    const PTZ_CONFIGURATION: &str =
        "<tt:Name>PTZ</tt:Name><tt:UseCount>1</tt:UseCount><tt:NodeToken>head</tt:NodeToken>";
    let uri = |uri: &str| {
        let uri = if camera.has(BareAmpersands) { uri.into() } else { escaped(uri) };
        match camera.has(Media2Only) {
            true => format!("<m:Uri>{uri}</m:Uri>"),
            false => format!(
                "<m:MediaUri><tt:Uri>{uri}</tt:Uri><tt:InvalidAfterConnect>false</tt:InvalidAfterConnect>\
                 <tt:InvalidAfterReboot>false</tt:InvalidAfterReboot><tt:Timeout>PT0S</tt:Timeout></m:MediaUri>"
            ),
        }
    };
    match operation {
        // The first profile has no PTZ, so that a client must choose.
        "GetProfiles" if camera.has(Media2Only) => Ok(format!(
            "<m:Profiles token=\"preview\"><m:Name>Preview</m:Name></m:Profiles>\
             <m:Profiles token=\"main\"><m:Name>Main</m:Name><m:Configurations>\
             <m:PTZ token=\"ptz\">{PTZ_CONFIGURATION}</m:PTZ></m:Configurations></m:Profiles>"
        )),
        "GetProfiles" => Ok(format!(
            "<m:Profiles token=\"preview\"><tt:Name>Preview</tt:Name></m:Profiles>\
             <m:Profiles token=\"main\"><tt:Name>Main</tt:Name>\
             <tt:PTZConfiguration token=\"ptz\">{PTZ_CONFIGURATION}</tt:PTZConfiguration></m:Profiles>"
        )),
        "GetSnapshotUri" if !camera.has(NoSnapshot) => Ok(uri(&format!(
            "{}/snapshot.jpg?channel=1&size=full",
            camera.origin(camera.snapshot_port)
        ))),
        "GetStreamUri" => {
            camera.state.config.stream.as_deref().map(uri).ok_or("ActionNotSupported")
        }
        _ => Err("ActionNotSupported"),
    }
}

fn ptz(camera: &Firmware, operation: &str, request: Node) -> Answer {
    let gimbal = &camera.state.config.gimbal;
    let commands = || {
        let translated = TRANSLATED_COMMANDS.into_iter().filter(|_| camera.has(TranslatedPresets));
        COMMANDS.into_iter().filter(|_| camera.has(FactoryPresets)).chain(translated)
    };
    let token = element(request, PTZ, "PresetToken").and_then(|it| it.text()).unwrap_or_default();
    match operation {
        "GetPresets" => {
            let preset = |token: &str, name: &str, position: &str| {
                let name = escaped(name);
                format!(
                    r#"<m:Preset token="{token}"><tt:Name>{name}</tt:Name>{position}</m:Preset>"#
                )
            };
            let knows_positions = !camera.has(ConstantPosition) && !camera.has(NoPosition);
            let places = (1_u32..).zip(gimbal.places()).map(|(number, (name, pan, tilt))| {
                let at = knows_positions.then(|| position(camera, "PTZPosition", [pan, tilt, 0.0]));
                preset(&number.to_string(), name, &at.unwrap_or_default())
            });
            return Ok(places.chain(commands().map(|it| preset(it.0, it.1, ""))).collect());
        }
        "GetConfigurationOptions" => return Ok(configuration_options(camera)),
        "GetStatus" => return Ok(status(camera)),
        "GotoPreset" | "AbsoluteMove" if camera.has(IgnoresMoves) => {}
        "GotoPreset" if commands().any(|it| it.0 == token) => {
            camera.state.commands_run.fetch_add(1, Relaxed);
        }
        "GotoPreset" => _ = token.parse().ok().filter(|&it| gimbal.recall(it)).ok_or("NoToken")?,
        "AbsoluteMove" => {
            gimbal.drive(pose(camera, element(request, PTZ, "Position").ok_or("InvalidArgs")?)?);
        }
        _ => return Err("ActionNotSupported"),
    }
    Ok(String::new())
}

/// The coordinates at the two ends of pan and of tilt.
fn ranges(camera: &Firmware) -> [(f64, f64); 2] {
    if camera.has(DegreeSpace) { [(0.0, 360.0), (0.0, 180.0)] } else { [(-1.0, 1.0); 2] }
}

const DEGREES: [(f64, f64); 2] = [(-180.0, 180.0), (-90.0, 90.0)];

fn rescale(value: f64, from: (f64, f64), to: (f64, f64)) -> f64 {
    to.0 + (value - from.0) / (from.1 - from.0) * (to.1 - to.0)
}

fn configuration_options(camera: &Firmware) -> String {
    let [x, y] =
        ranges(camera).map(|(min, max)| format!("<tt:Min>{min}</tt:Min><tt:Max>{max}</tt:Max>"));
    format!(
        "<m:PTZConfigurationOptions><tt:Spaces><tt:AbsolutePanTiltPositionSpace>\
         <tt:URI>{GENERIC_SPACE}</tt:URI><tt:XRange>{x}</tt:XRange><tt:YRange>{y}</tt:YRange>\
         </tt:AbsolutePanTiltPositionSpace></tt:Spaces>\
         <tt:PTZTimeout><tt:Min>PT1S</tt:Min><tt:Max>PT60S</tt:Max></tt:PTZTimeout>\
         </m:PTZConfigurationOptions>"
    )
}

fn pose(camera: &Firmware, position: Node) -> Result<[Option<f64>; 3], &'static str> {
    let axis = |name, attribute, range: (f64, f64), to| {
        let Some(node) = element(position, SCHEMA, name) else { return Ok(None) };
        let value = node.attribute(attribute).and_then(|it| it.parse::<f64>().ok());
        let value = value.filter(|it| (range.0..=range.1).contains(it));
        value.map(|it| Some(rescale(it, range, to))).ok_or("InvalidPosition")
    };
    let ([x, y], [pan, tilt], zoom) = (ranges(camera), DEGREES, (0.0, 1.0));
    Ok([
        axis("PanTilt", "x", x, pan)?,
        axis("PanTilt", "y", y, tilt)?,
        axis("Zoom", "x", zoom, zoom)?,
    ])
}

fn position(camera: &Firmware, tag: &str, [pan, tilt, zoom]: [f64; 3]) -> String {
    let [x, y] = ranges(camera);
    let (x, y) = (rescale(pan, DEGREES[0], x), rescale(tilt, DEGREES[1], y));
    format!(r#"<tt:{tag}><tt:PanTilt x="{x}" y="{y}"/><tt:Zoom x="{zoom}"/></tt:{tag}>"#)
}

fn status(camera: &Firmware) -> String {
    let gimbal = &camera.state.config.gimbal;
    let has = |quirk: OnvifQuirk| camera.has(quirk);
    let (is_turning, is_zooming) = gimbal.is_busy();
    let [head, lens] = [is_turning, is_zooming].map(|is_moving| {
        if (is_moving || has(AlwaysMoving)) && !has(AlwaysIdle) { "MOVING" } else { "IDLE" }
    });
    let pose = match has(GoalAsPosition) {
        _ if has(ConstantPosition) => [0.0; 3],
        _ if has(SlowPosition) => {
            let mut latest = camera.state.slow_pose.lock();
            latest.take_if(|(read, _)| read.elapsed() >= POSITION_REFRESH);
            latest.get_or_insert_with(|| (Instant::now(), gimbal.pose())).1
        }
        true => gimbal.goal(),
        false => gimbal.pose(),
    };
    let position = if has(NoPosition) { String::new() } else { position(camera, "Position", pose) };
    format!(
        "<m:PTZStatus>{position}\
         <tt:MoveStatus><tt:PanTilt>{head}</tt:PanTilt><tt:Zoom>{lens}</tt:Zoom></tt:MoveStatus>\
         <tt:UtcTime>{}</tt:UtcTime></m:PTZStatus>",
        camera.now()
    )
}
