//! The BACnet devices that answer, and rules for them.

use std::io::{self, Write};
use std::net::SocketAddrV4;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use transom_bacnet::{FoundDevice, FoundPoint, PORT, Survey};
use transom_mdns::Interfaces;
use transom_sdk::Value;

use super::statements::comment;
use crate::cli::client::Format;
use crate::format::text::printable;

#[derive(clap::Args)]
#[group(id = "bacnet")]
pub struct Args {
    /// The UDP port of the BACnet network
    #[arg(long, value_name = "PORT", default_value_t = PORT, value_parser = clap::value_parser!(u16).range(1..))]
    bacnet_port: u16,
    /// Also ask for BACnet devices through this BBMD
    #[arg(long, value_name = "IP:PORT")]
    bbmd: Option<SocketAddrV4>,
}

/// Each network on which devices have answered.
#[derive(Default)]
pub struct Networks(Vec<(Survey, Vec<FoundDevice>)>);

impl Networks {
    pub async fn survey(args: &Args, interfaces: &Interfaces, period: Duration) -> Self {
        let interfaces = match interfaces {
            Interfaces::Off => Vec::new(),
            Interfaces::Loopback => vec!["loopback".into()],
            Interfaces::All => transom_bacnet::interfaces(),
            Interfaces::Named(names) => names.clone(),
        };
        let surveys = interfaces.into_iter().map(async |interface| {
            let is_local = interface == "loopback";
            let bbmd = args.bbmd.filter(|bbmd| bbmd.ip().is_loopback() == is_local);
            let survey = Survey { interface, port: args.bacnet_port, bbmd };
            let devices = survey.run(period).await;
            let devices =
                devices.inspect_err(|why| tracing::warn!("{}", printable(&why.to_string())));
            devices.ok().filter(|devices| !devices.is_empty()).map(|devices| (survey, devices))
        });
        Self(join_all(surveys).await.into_iter().flatten().collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn write(&self, out: &mut dyn Write, format: Format) -> io::Result<()> {
        for (position, (survey, devices)) in self.0.iter().enumerate() {
            let suffix = if position == 0 { String::new() } else { format!("_{}", position + 1) };
            match format {
                Format::Text => {
                    devices.iter().try_for_each(|device| write_comments(out, device))?;
                    write_rules(out, survey, devices, &suffix)?;
                }
                Format::Json => {
                    devices.iter().try_for_each(|it| writeln!(out, "{}", object(survey, it)))?
                }
            }
        }
        Ok(())
    }
}

fn write_comments(out: &mut dyn Write, device: &FoundDevice) -> io::Result<()> {
    comment(out, &format!("BACnet {}", device.address))?;
    for (name, value) in device.attributes.iter().filter(|(name, _)| name.as_str() != "device") {
        comment(out, &format!("  {name} = {}", value.to_json()))?;
    }
    for FoundPoint { object, name, value, units, .. } in &device.points {
        let units = units.as_text().map(|units| format!(" {units}")).unwrap_or_default();
        comment(out, &format!("  {object} {} is {value}{units}", name.to_json()))?;
    }
    device.problem.iter().try_for_each(|why| comment(out, &format!("  {why}")))?;
    writeln!(out)
}

/// A table of all the points. Which output to command, and at what priority, is for the user to say.
fn write_rules(
    out: &mut dyn Write,
    survey: &Survey,
    devices: &[FoundDevice],
    suffix: &str,
) -> io::Result<()> {
    let mut site = format!("interface = '{}'", survey.interface.replace('\'', "''"));
    site.extend((survey.port != PORT).then(|| format!(", port = {}", survey.port)));
    site.extend(survey.bbmd.map(|bbmd| format!(", bbmd = '{bbmd}'")));
    writeln!(
        out,
        "CREATE TABLE IF NOT EXISTS points{suffix} (\n  \
         device INTEGER, object TEXT, name TEXT, units TEXT, value FLOAT, status TEXT,\n  \
         PRIMARY KEY (device, object)\n\
         ) USING bacnet WITH ({site}, devices = '{}');\n",
        ranges(devices)
    )?;
    let mut outputs = devices.iter().flat_map(|device| {
        device.points.iter().filter(|it| it.is_writable).map(|it| (device.instance, &it.object))
    });
    let Some((device, object)) = outputs.next() else { return Ok(()) };
    let rules = format!(
        "To command an output, name it here, and choose a priority:\n\
         CREATE SERVICE INTERFACE output{suffix} {{ ACTION adjust(level FLOAT) : (done BOOLEAN) }};\n\
         CREATE SERVICE output{suffix}_of_{device} IMPLEMENTS output{suffix} USING bacnet\n  \
         WITH ({site}, device = {device}, level.at = '{object}', priority = 10);"
    );
    rules.lines().try_for_each(|line| comment(out, line))?;
    writeln!(out)
}

/// `1001-1060, 2001`
fn ranges(devices: &[FoundDevice]) -> String {
    let runs = devices.chunk_by(|a, b| a.instance + 1 == b.instance).map(|run| match run {
        [first, .., last] => format!("{}-{}", first.instance, last.instance),
        one => one.iter().map(|it| it.instance.to_string()).collect(),
    });
    runs.collect::<Vec<_>>().join(", ")
}

fn object(survey: &Survey, device: &FoundDevice) -> serde_json::Value {
    let attributes = device.attributes.iter().map(|(name, it)| (name.to_string(), it.to_json()));
    let points = device.points.iter().map(|point| {
        let [name, value, units] = [&point.name, &point.value, &point.units].map(Value::to_json);
        json!({ "object": point.object, "name": name, "value": value, "units": units })
    });
    json!({
        "type": "bacnet",
        "instance": device.instance,
        "interface": survey.interface,
        "address": device.address,
        "attributes": attributes.collect::<serde_json::Value>(),
        "points": points.collect::<Vec<_>>(),
        "problem": device.problem.as_ref().map(ToString::to_string),
    })
}
