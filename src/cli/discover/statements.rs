//! The findings as SQL.

use std::collections::BTreeSet;
use std::io::{self, Write};

use transom_sdk::{Announcement, Field, Interface, Text};

use super::Findings;
use super::offers::Offers;
use crate::format::text::printable;

/// Anyone can announce anything, so announced text is either in a comment that it cannot end, or
/// in quotes, or known to be a plain word.
pub fn write(out: &mut dyn Write, findings: &Findings, offers: &Offers) -> io::Result<()> {
    let mut declared = BTreeSet::new();
    let mut things = Vec::new();
    for (key @ (service_type, instance), seen) in findings {
        comment(out, &format!("{service_type} {instance:?} at {}", addresses(seen)))?;
        for (key, value) in &seen.txt {
            comment(out, &format!("  {key} = {:?}", value.as_deref().unwrap_or_default()))?;
        }
        let offer = offers.get(key).cloned().unwrap_or_default();
        for line in offer.resources.iter().chain(&offer.problem) {
            comment(out, &format!("  {line}"))?;
        }
        if let Some(interface) = offer.interface {
            thing(out, service_type, interface, &mut things)?;
            admit(out, seen)?;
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

pub fn comment(out: &mut dyn Write, text: &str) -> io::Result<()> {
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
    admit(out, seen)
}

/// An interface that a Thing covers and a discovery of it, unless an earlier Thing had the same.
fn thing(
    out: &mut dyn Write,
    service_type: &Text,
    mut interface: Interface,
    declared: &mut Vec<Interface>,
) -> io::Result<()> {
    let can_be_typed = |name: &Text, fields: &[&[Field]]| {
        let fields = fields.iter().copied().flatten().map(|field| &field.name);
        fields.chain([name]).all(|name| quoted(name).is_some())
    };
    interface.functions.retain(|it| can_be_typed(&it.name, &[&it.inputs, &it.outputs]));
    interface.events.retain(|it| !it.fields.is_empty() && can_be_typed(&it.name, &[&it.fields]));
    interface.name = service_type.clone();
    if declared.contains(&interface)
        || (interface.functions.is_empty() && interface.events.is_empty())
    {
        return Ok(());
    }
    let number = declared.len() + 1;
    writeln!(out, "CREATE SERVICE INTERFACE IF NOT EXISTS thing_{number} {{")?;
    for it in &interface.functions {
        let kind = if it.is_action { "ACTION" } else { "FUNCTION" };
        let name = quoted(&it.name).unwrap_or_default();
        writeln!(out, "  {kind} {name}({}) : ({})", listed(&it.inputs), listed(&it.outputs))?;
    }
    for it in &interface.events {
        writeln!(
            out,
            "  EVENT {} : ({})",
            quoted(&it.name).unwrap_or_default(),
            listed(&it.fields)
        )?;
    }
    writeln!(out, "}};\nCREATE DISCOVERY IF NOT EXISTS things_{number} IMPLEMENTS thing_{number}")?;
    declared.push(interface);
    writeln!(out, "  USING wot WITH (browse = '{service_type}');")
}

fn listed(fields: &[Field]) -> String {
    let fields = fields.iter().filter_map(|it| Some(format!("{} {}", quoted(&it.name)?, it.ty)));
    fields.collect::<Vec<_>>().join(", ")
}

fn quoted(name: &str) -> Option<String> {
    let can_be_typed = !name.is_empty() && !name.contains(char::is_control);
    can_be_typed.then(|| format!("\"{}\"", name.replace('"', "\"\"")))
}

fn admit(out: &mut dyn Write, seen: &Announcement) -> io::Result<()> {
    match quoted(seen.name()) {
        Some(name) => writeln!(out, "ADMIT SERVICE {name};"),
        None => comment(out, "Its name cannot be typed; give it another."),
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
        write(&mut out, &findings.into(), &Offers::new()).unwrap();
        let statements = crate::sql::parse(str::from_utf8(&out).unwrap()).unwrap();
        let kinds: Vec<_> = statements.into_iter().map(|statement| statement.kind).collect();
        assert!(matches!(
            &kinds[..],
            [StatementKind::Create(_), StatementKind::Create(_), StatementKind::Admit { service, .. }]
                if service.is(quoted)
        ));
    }
}
