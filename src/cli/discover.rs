//! `transom discover`

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use serde_json::json;
use transom_mdns::{Interfaces, Mdns};
use transom_sdk::{Announcement, Sighting, Text};

use super::client::Format;
use super::values::parse_period;
use crate::format::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// Only this service type, such as _coap._udp
    #[arg(value_name = "TYPE")]
    service_type: Option<String>,
    /// Where to look
    #[arg(long, env = "TRANSOM_MDNS", value_name = "loopback|all|IFACE,…", default_value = "all")]
    mdns: Interfaces,
    /// How long to listen
    #[arg(long = "for", value_name = "TIME", default_value = "3 seconds", value_parser = parse_period)]
    period: Duration,
    /// Text is SQL, with the findings as its comments
    #[arg(long, default_value = "text")]
    format: Format,
}

/// By service type and instance.
type Findings = BTreeMap<(Text, Text), Announcement>;

pub async fn run(args: Args) -> Result<()> {
    let findings = listen(&args).await?;
    if findings.is_empty() {
        _ = writeln!(io::stderr(), "Nothing announced itself by mDNS.");
    }
    let mut out = io::stdout().lock();
    match args.format {
        Format::Text => write_statements(&mut out, &findings)?,
        Format::Json => write_objects(&mut out, &findings)?,
    }
    Ok(())
}

async fn listen(args: &Args) -> Result<Findings> {
    let mdns = Mdns::new(args.mdns.clone());
    let sightings = match args.service_type.as_deref().map(Text::from) {
        Some(only) => mdns.browse(&only)?.map(move |sighting| (only.clone(), sighting)).boxed(),
        None => mdns.browse_all()?,
    };
    let mut sightings = pin!(sightings.take_until(tokio::time::sleep(args.period)));
    let mut findings = Findings::new();
    while let Some((service_type, sighting)) = sightings.next().await {
        match sighting {
            Sighting::Seen(seen) => {
                _ = findings.insert((service_type, seen.instance.clone()), seen)
            }
            Sighting::Gone(instance) => _ = findings.remove(&(service_type, instance)),
            Sighting::Problem(problem) => tracing::warn!("{}", printable(&problem.to_string())),
            _ => {}
        }
    }
    Ok(findings)
}

fn write_objects(out: &mut dyn Write, findings: &Findings) -> io::Result<()> {
    findings.iter().try_for_each(|((service_type, instance), seen)| {
        let txt: BTreeMap<_, _> = seen.txt.iter().cloned().collect();
        let object = json!({
            "type": service_type,
            "instance": instance,
            "name": seen.name(),
            "addresses": seen.addresses,
            "txt": txt,
        });
        writeln!(out, "{object}")
    })
}

/// Anyone can announce anything, so announced text is either in a comment that it cannot end, or
/// in quotes, or known to be a plain word.
fn write_statements(out: &mut dyn Write, findings: &Findings) -> io::Result<()> {
    let mut declared = BTreeSet::new();
    for ((service_type, instance), seen) in findings {
        comment(out, &format!("{service_type} {instance:?} at {}", addresses(seen)))?;
        for (key, value) in &seen.txt {
            comment(out, &format!("  {key} = {:?}", value.as_deref().unwrap_or_default()))?;
        }
        match (service_type.as_str(), seen.addresses.first()) {
            ("_coap._udp", _) => admission(out, "coap", seen, &mut declared)?,
            ("_http._tcp", _) => admission(out, "http", seen, &mut declared)?,
            ("_mqtt._tcp", Some(at)) => comment(out, &format!("transom run --mqtt mqtt://{at}"))?,
            ("_transom._tcp", Some(at)) => comment(out, &format!("transom sql --url http://{at}"))?,
            _ => {}
        }
        writeln!(out)?;
    }
    Ok(())
}

fn addresses(seen: &Announcement) -> String {
    seen.addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

fn comment(out: &mut dyn Write, text: &str) -> io::Result<()> {
    writeln!(out, "-- {}", printable(text))
}

/// A discovery for the device's kind, unless there is one, and the device's admission.
fn admission(
    out: &mut dyn Write,
    adapter: &str,
    seen: &Announcement,
    declared: &mut BTreeSet<String>,
) -> io::Result<()> {
    let is_word = |text: &&Text| {
        text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let kind = seen.get("kind").filter(is_word);
    let interface = format!("{}_interface", kind.map_or("device", |kind| kind));
    let discovery = format!("{}_by_{adapter}", kind.map_or("device", |kind| kind));
    if declared.insert(interface.to_lowercase()) {
        writeln!(out, "CREATE SERVICE INTERFACE IF NOT EXISTS {interface} {{")?;
        writeln!(out, "  FUNCTION status() : (state JSON)  -- write what it really offers\n}};")?;
    }
    if declared.insert(discovery.to_lowercase()) {
        let options = kind.map(|kind| format!(" WITH (match = 'kind={kind}')")).unwrap_or_default();
        writeln!(out, "CREATE DISCOVERY IF NOT EXISTS {discovery} IMPLEMENTS {interface}")?;
        writeln!(out, "  USING {adapter}{options};")?;
    }
    match seen.name() {
        name if name.is_empty() || name.contains(char::is_control) => {
            comment(out, "Its name cannot be typed; give it another.")
        }
        name => writeln!(out, "ADMIT SERVICE \"{}\";", name.replace('"', "\"\"")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::ast::StatementKind;

    #[test]
    fn announced_text_stays_text() {
        let quoted = "a\"; DROP TABLE t; --";
        let findings = [quoted, "b\nDROP TABLE t;"].map(|name| {
            let txt = vec![("kind".into(), Some(name.into())), (name.into(), None)];
            (("_coap._udp".into(), name.into()), Announcement::new(name, Vec::new(), txt))
        });
        let mut out = Vec::new();
        write_statements(&mut out, &findings.into()).unwrap();
        let statements = crate::sql::parse(str::from_utf8(&out).unwrap()).unwrap();
        let kinds: Vec<_> = statements.into_iter().map(|statement| statement.kind).collect();
        assert!(matches!(
            &kinds[..],
            [StatementKind::Create(_), StatementKind::Create(_), StatementKind::Admit { service, .. }]
                if service.is(quoted)
        ));
    }
}
