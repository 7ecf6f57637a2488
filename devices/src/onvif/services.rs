//! The operations. Each is taken only at its own service's URL, and in its own namespace.

use jiff::tz::Offset;
use roxmltree::Node;

use super::{Firmware, element, escaped};
use crate::Gimbal;

pub const SCHEMA: &str = "http://www.onvif.org/ver10/schema";
const DEVICE: &str = "http://www.onvif.org/ver10/device/wsdl";
const MEDIA: &str = "http://www.onvif.org/ver10/media/wsdl";
const PTZ: &str = "http://www.onvif.org/ver20/ptz/wsdl";
const SERVICES: [(&str, &str); 3] =
    [(DEVICE, "/onvif/device_service"), (MEDIA, "/onvif/media"), (PTZ, "/onvif/ptz")];

/// The first profile has no PTZ, so that a client must choose.
const PROFILES: &str = "<m:Profiles token=\"preview\"><tt:Name>Preview</tt:Name></m:Profiles>\
    <m:Profiles token=\"main\"><tt:Name>Main</tt:Name><tt:PTZConfiguration token=\"ptz\">\
    <tt:Name>PTZ</tt:Name><tt:UseCount>1</tt:UseCount><tt:NodeToken>head</tt:NodeToken>\
    </tt:PTZConfiguration></m:Profiles>";

/// The body of the answer, or the subcode of a fault.
pub fn answer(camera: &Firmware, path: &str, request: Node) -> Result<String, &'static str> {
    let (namespace, name) =
        (request.tag_name().namespace().unwrap_or_default(), request.tag_name().name());
    let (origin, gimbal) = (format!("http://{}", camera.address), &camera.config.gimbal);
    let text = |name| element(request, namespace, name).and_then(|it| it.text());
    let content = match (namespace, name, text("ProfileToken")) {
        _ if !SERVICES.contains(&(namespace, path)) => return Err("ActionNotSupported"),
        (DEVICE, "GetSystemDateAndTime", _) => {
            Offset::UTC.to_datetime(camera.now()).strftime(TIME).to_string()
        }
        (DEVICE, "GetServices", _) => SERVICES
            .map(|(namespace, path)| {
                format!(
                    "<m:Service><m:Namespace>{namespace}</m:Namespace><m:XAddr>{origin}{path}</m:XAddr>\
                     <m:Version><tt:Major>2</tt:Major><tt:Minor>60</tt:Minor></m:Version></m:Service>"
                )
            })
            .concat(),
        (MEDIA, "GetProfiles", _) => PROFILES.into(),
        (MEDIA, "GetSnapshotUri", Some("main" | "preview")) => format!(
            "<m:MediaUri><tt:Uri>{origin}/snapshot.jpg?channel=1&amp;size=full</tt:Uri>\
             <tt:InvalidAfterConnect>false</tt:InvalidAfterConnect>\
             <tt:InvalidAfterReboot>false</tt:InvalidAfterReboot><tt:Timeout>PT0S</tt:Timeout></m:MediaUri>"
        ),
        (PTZ, "GetPresets", Some("main")) => {
            let preset = |(number, (place, ..)): (u32, (&str, f64, f64))| {
                format!(r#"<m:Preset token="{number}"><tt:Name>{}</tt:Name></m:Preset>"#, escaped(place))
            };
            (1..).zip(gimbal.places()).map(preset).collect()
        }
        (PTZ, "GotoPreset", Some("main")) => {
            let number = text("PresetToken").and_then(|token| token.parse().ok());
            number.filter(|&it| gimbal.recall(it)).map(|_| String::new()).ok_or("NoToken")?
        }
        (PTZ, "AbsoluteMove", Some("main")) => {
            gimbal.drive(pose(element(request, PTZ, "Position").ok_or("InvalidArgs")?)?);
            String::new()
        }
        (PTZ, "GetStatus", Some("main")) => status(gimbal, &camera.now().to_string()),
        (_, _, Some(profile)) if profile != "main" => return Err("NoProfile"),
        _ => return Err("ActionNotSupported"),
    };
    Ok(format!(r#"<m:{name}Response xmlns:m="{namespace}">{content}</m:{name}Response>"#))
}

const TIME: &str = "<m:SystemDateAndTime><tt:DateTimeType>Manual</tt:DateTimeType>\
    <tt:DaylightSavings>false</tt:DaylightSavings><tt:UTCDateTime>\
    <tt:Time><tt:Hour>%-H</tt:Hour><tt:Minute>%-M</tt:Minute><tt:Second>%-S</tt:Second></tt:Time>\
    <tt:Date><tt:Year>%Y</tt:Year><tt:Month>%-m</tt:Month><tt:Day>%-d</tt:Day></tt:Date>\
    </tt:UTCDateTime></m:SystemDateAndTime>";

fn pose(position: Node) -> Result<[Option<f64>; 3], &'static str> {
    let axis = |name, attribute, scale: f64| {
        let Some(node) = element(position, SCHEMA, name) else { return Ok(None) };
        let value = node.attribute(attribute).and_then(|it| it.parse::<f64>().ok());
        value.filter(|it| it.abs() <= 1.0).map(|it| Some(it * scale)).ok_or("InvalidPosition")
    };
    Ok([axis("PanTilt", "x", 180.0)?, axis("PanTilt", "y", 90.0)?, axis("Zoom", "x", 1.0)?])
}

fn status(gimbal: &Gimbal, now: &str) -> String {
    let ([pan, tilt, zoom], (is_turning, is_zooming)) = (gimbal.pose(), gimbal.is_busy());
    let (x, y) = (pan / 180.0, tilt / 90.0);
    let [head, lens] = [is_turning, is_zooming].map(|it| if it { "MOVING" } else { "IDLE" });
    format!(
        "<m:PTZStatus><tt:Position><tt:PanTilt x=\"{x}\" y=\"{y}\"/><tt:Zoom x=\"{zoom}\"/></tt:Position>\
         <tt:MoveStatus><tt:PanTilt>{head}</tt:PanTilt><tt:Zoom>{lens}</tt:Zoom></tt:MoveStatus>\
         <tt:UtcTime>{now}</tt:UtcTime></m:PTZStatus>"
    )
}
