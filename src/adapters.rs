//! The adapters that this build has, and how a statement's `USING … WITH (…)` reaches one.

#[cfg(feature = "file")]
mod file;
pub mod webhook;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use sha2::{Digest, Sha256};
use transom_sdk::{
    Adapter, Discovery, Error, HeldOutput, Interface, OptionError, Options, Schema, Service,
    Setting, Sink, Source, Text, Zone,
};

use crate::campus::nodes::{self, Node};
use crate::catalog::{Connection, End};
use crate::engine::saved::Hold;
use crate::format::text;
use crate::sql::ast::{OptionValue, WithOption};
use crate::sql::{Diagnostic, redact};

/// All that is said of a panic in an adapter, since its text may hold a secret.
pub const PANICKED: &str = "the adapter panicked, which is a bug in it";

/// Makes a fresh set of adapters.
pub type Maker = fn() -> Vec<Box<dyn Adapter>>;

/// What the binary adds to the adapters here. It is part of the build, and so is set once.
static ADDED: OnceLock<Maker> = OnceLock::new();

pub fn add(maker: Maker) {
    ADDED.get_or_init(|| maker);
}

fn built_in() -> Vec<Box<dyn Adapter>> {
    vec![
        #[cfg(feature = "bacnet")]
        Box::new(transom_bacnet::Bacnet::default()),
        #[cfg(feature = "coap")]
        Box::new(transom_coap::Coap::default()),
        #[cfg(feature = "exec")]
        Box::new(transom_exec::Exec::default()),
        #[cfg(feature = "exec")]
        Box::new(transom_exec::Program::default()),
        #[cfg(feature = "file")]
        Box::new(file::File::default()),
        #[cfg(feature = "http")]
        Box::new(transom_http::Http::default()),
        #[cfg(feature = "http")]
        Box::new(transom_http::InfluxDb::default()),
        #[cfg(feature = "knx")]
        Box::new(transom_knx::Knx::default()),
        #[cfg(feature = "mqtt")]
        Box::new(transom_mqtt::Mqtt::default()),
        #[cfg(feature = "mms")]
        Box::new(transom_mms::Twilio::default()),
        #[cfg(feature = "mms")]
        Box::new(transom_mms::Mmsc::default()),
        #[cfg(feature = "mms")]
        Box::new(transom_mms::Smtp::default()),
        #[cfg(feature = "modbus")]
        Box::new(transom_modbus::Modbus::default()),
        #[cfg(feature = "onvif")]
        Box::new(transom_onvif::Onvif::default()),
        #[cfg(feature = "postgres")]
        Box::new(transom_postgres::Postgres::default()),
        #[cfg(feature = "serial")]
        Box::new(transom_serial::Serial::Lines),
        #[cfg(feature = "serial")]
        Box::new(transom_serial::Serial::Ld2410),
        #[cfg(feature = "serial")]
        Box::new(transom_serial::Serial::PelcoD),
        #[cfg(feature = "serial")]
        Box::new(transom_serial::Serial::Vc0706),
        #[cfg(feature = "serial")]
        Box::new(transom_serial::Serial::Visca),
        Box::new(webhook::Webhook::default()),
        #[cfg(feature = "wot")]
        Box::new(transom_wot::Wot::new(
            transom_http::Http::default(),
            transom_coap::Coap::default(),
        )),
    ]
}

/// The Cargo feature that brings the built-in adapter of this name.
fn feature_of(adapter: &str) -> Option<&str> {
    match adapter {
        "coap" | "exec" | "file" | "http" | "modbus" | "mqtt" | "onvif" | "wot" => Some(adapter),
        "influxdb" => Some("http"),
        "bacnet" | "knx" | "postgres" => Some(adapter),
        "program" => Some("exec"),
        "mmsc" | "smtp" | "twilio" => Some("mms"),
        "ld2410" | "pelco_d" | "serial" | "vc0706" | "visca" => Some("serial"),
        _ => None,
    }
}

/// Where a service says that it is. The engine's thread asks, and must outlive a panic.
pub fn address_of(service: &dyn Service) -> String {
    catch_unwind(AssertUnwindSafe(|| service.address())).unwrap_or_else(|_| PANICKED.to_owned())
}

/// What a statement may reach on this machine.
#[derive(Clone, Copy)]
pub enum Access<'a> {
    /// It is in a rules file that is only looked at. `env()` and `file()` stay unread.
    DryRun,
    /// It is in a rules file in this folder.
    RulesFile(&'a Path),
    /// It came over HTTP, and reaches nothing.
    Request,
}

/// What an adapter made of a statement. Nothing runs yet.
pub struct Link {
    pub name: Text,
    pub part: Part,
    /// Stands for the adapter and its options, secrets included.
    pub settings: [u8; 32],
}

pub enum Part {
    Source(Box<dyn Source>, Arc<Schema>),
    Sink(Box<dyn Sink>, Arc<Schema>),
    Service(Arc<dyn Service>),
    Discovery(Box<dyn Discovery>, Arc<Interface>),
    Node(Arc<dyn Node>),
}

/// The adapters of one gateway. They may share connections among its statements.
pub struct Adapters {
    all: Vec<Box<dyn Adapter>>,
    zone: Zone,
}

impl Adapters {
    pub fn new(zone: Zone) -> Self {
        // An added adapter comes first, so that it keeps its name if one is later built in.
        let added = ADDED.get().map(|make| make()).unwrap_or_default();
        Self { all: added.into_iter().chain(built_in()).collect(), zone }
    }

    /// Puts `adapter` in the place of the built-in one of its name.
    pub fn with(mut self, adapter: Box<dyn Adapter>) -> Self {
        if let Some(built_in) = self.all.iter_mut().rfind(|it| it.name() == adapter.name()) {
            *built_in = adapter;
        }
        self
    }

    /// Has the adapter read its options. This touches no device.
    pub fn link(&self, connection: &Connection, access: Access) -> Result<Link, Diagnostic> {
        let is_node = matches!(connection.end, End::Node(_));
        let adapter = (!is_node).then(|| self.named(connection, access)).transpose()?;
        let settings = connection.options.iter().map(|option| {
            setting(option, access).map(|setting| (option.name.text.clone(), setting))
        });
        let mut options = Options::new(settings.collect::<Result<_, _>>()?, self.zone.clone());
        options.also_known(connection.engine_options());
        if connection.options.iter().any(|option| !redact::typed_in(option).is_empty()) {
            options.note_typed_secret();
        }
        let part = catch_unwind(AssertUnwindSafe(|| part(adapter, &connection.end, options)));
        let part = part.unwrap_or_else(|_| Err(OptionError::new(PANICKED)));
        let part = part.map_err(|error| locate(&error, connection))?;
        let settings = digest_of_settings(connection, access)?;
        Ok(Link { name: connection.name.clone(), part, settings })
    }

    /// The output that a stored hold stands for. This touches no device.
    pub fn held_output(&self, hold: &Hold) -> Result<Arc<dyn HeldOutput>, Error> {
        let adapter = self.all.iter().find(|adapter| *adapter.name() == *hold.adapter);
        let lacking = || Error::new(format!("this build has no adapter `{}`", hold.adapter));
        let adapter = adapter.ok_or_else(lacking)?;
        let given = hold.options.iter().cloned();
        let given = given.map(|(name, value)| (name, Setting::Plain(value.into())));
        let mut options = Options::new(given.collect(), self.zone.clone());
        let output = catch_unwind(AssertUnwindSafe(|| adapter.held_output(&mut options)));
        output.map_err(|_| Error::new(PANICKED))?.map_err(Error::new)
    }

    fn named(&self, connection: &Connection, access: Access) -> Result<&dyn Adapter, Diagnostic> {
        let (name, span) = (&connection.adapter.text, connection.adapter.span);
        let Some(adapter) = self.all.iter().find(|a| a.name().eq_ignore_ascii_case(name)) else {
            if let Some(feature) = feature_of(&name.to_ascii_lowercase()) {
                let why = format!("this build lacks the feature `{feature}`");
                return Err(Diagnostic::error(span, why));
            }
            let names: Vec<&str> = self.all.iter().map(|adapter| adapter.name()).collect();
            return Err(Diagnostic::error(span, format!("there is no adapter `{name}`"))
                .with_help(format!("the adapters are {}", names.join(", ")))
                .suggesting(name, names));
        };
        if adapter.rules_file_only() && matches!(access, Access::Request) {
            return Err(Diagnostic::error(span, format!("only a rules file may use `{name}`")));
        }
        Ok(adapter.as_ref())
    }
}

/// Stands for what a connection's `env()` and `file()` give at present.
pub fn digest_of_secrets(connection: &Connection, access: Access) -> Result<[u8; 32], Diagnostic> {
    let mut digest = Sha256::new();
    for option in &connection.options {
        if let Setting::Secret(secret) = setting(option, access)? {
            digest.update(Sha256::digest(secret.as_bytes()));
        }
    }
    Ok(digest.finalize().into())
}

fn digest_of_settings(connection: &Connection, access: Access) -> Result<[u8; 32], Diagnostic> {
    let mut digest = Sha256::new();
    digest.update(digest_of_secrets(connection, access)?);
    digest.update(connection.adapter.text.to_lowercase());
    connection.options.iter().for_each(|option| digest.update(format!(", {option}")));
    Ok(digest.finalize().into())
}

/// A node needs no `adapter`.
fn part(
    adapter: Option<&dyn Adapter>,
    end: &End,
    mut options: Options,
) -> Result<Part, OptionError> {
    let adapter = adapter.ok_or_else(|| OptionError::new("there is no such adapter"));
    let part = match end {
        End::Source(schema) => Part::Source(adapter?.source(schema, &mut options)?, schema.clone()),
        End::Sink(schema) => Part::Sink(adapter?.sink(schema, &mut options)?, schema.clone()),
        End::Service(interface) => Part::Service(adapter?.service(interface, &mut options)?),
        End::Discovery(interface) => {
            Part::Discovery(adapter?.discovery(interface, &mut options)?, interface.clone())
        }
        End::Node(kind) => Part::Node(nodes::connect(*kind, &mut options)?),
    };
    options.finish()?;
    Ok(part)
}

fn setting(option: &WithOption, access: Access) -> Result<Setting, Diagnostic> {
    let secret = match (&option.value, access) {
        (OptionValue::Literal(value), _) => return Ok(Setting::Plain(value.clone())),
        (_, Access::DryRun) => return Ok(Setting::Unread),
        (OptionValue::Env(name), Access::Request) if name.as_str() == redact::WITHHELD => {
            Err(format!(
                "the secret that was typed in `{}` is in no backup; send the statement again with CREATE OR REPLACE",
                option.name.text
            ))
        }
        (_, Access::Request) => Err("only a rules file may use env() and file()".to_owned()),
        // The cause is left out because it can quote the value.
        (OptionValue::Env(name), Access::RulesFile(_)) => std::env::var(name.as_str())
            .map_err(|_| format!("the environment variable `{name}` is not set, or is not text")),
        (OptionValue::File(path), Access::RulesFile(folder)) => {
            let path = folder.join(path.as_str());
            (std::fs::File::open(&path).and_then(text::read_all))
                .map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
                .map_err(|error| format!("cannot read `{}`: {error}", path.display()))
        }
    };
    let secret = secret.map_err(|message| Diagnostic::error(option.span, message))?;
    Ok(Setting::Secret(secret.into()))
}

/// Puts the caret under the option at fault, or else under the adapter's name.
fn locate(error: &OptionError, connection: &Connection) -> Diagnostic {
    let is_at_fault = |option: &&WithOption| {
        error.option().is_some_and(|name| option.name.text.eq_ignore_ascii_case(name))
    };
    let span = match connection.options.iter().find(is_at_fault) {
        Some(option) => option.name.span.to(option.span),
        None => connection.adapter.span,
    };
    // An adapter may quote the value that it refuses. A very short one would match its own words too.
    let typed = connection
        .options
        .iter()
        .filter(is_at_fault)
        .flat_map(redact::typed_in)
        .filter(|it| it.len() > 3);
    Diagnostic::error(span, typed.fold(error.to_string(), |text, it| text.replace(&it, "***")))
}

#[cfg(test)]
mod tests {
    use transom_sdk::{Call, CallError, Error, Host, Timestamp, Value, async_trait};

    use super::*;
    use crate::ddl::{Instance, Origin};

    struct Faulty;

    impl Adapter for Faulty {
        fn name(&self) -> &'static str {
            "faulty"
        }

        fn source(&self, _: &Schema, _: &mut Options) -> Result<Box<dyn Source>, OptionError> {
            panic!("secret")
        }
    }

    #[async_trait]
    impl Service for Faulty {
        async fn call(&self, _: &Arc<dyn Host>, _: &Call) -> Result<Vec<Vec<Value>>, CallError> {
            Ok(Vec::new())
        }

        async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
            Ok(())
        }

        fn address(&self) -> String {
            panic!("secret")
        }
    }

    #[test]
    fn an_adapter_that_is_left_out_is_told_by_its_feature() {
        let instance = Instance::new(Zone::UTC, Timestamp::default(), "test");
        let none = Adapters { all: Vec::new(), zone: Zone::UTC };
        for adapter in built_in().into_iter().filter(|it| it.name() != "webhook") {
            let statement = format!("CREATE STREAM s (n INTEGER) USING {}", adapter.name());
            let statements = crate::sql::parse(&statement).unwrap();
            let prepared = instance.prepare(&statements[0], Origin::Request).unwrap();
            let refusal =
                none.link(prepared.connections().next().unwrap(), Access::DryRun).err().unwrap();
            let feature = refusal.message.strip_prefix("this build lacks the feature `").unwrap();
            let declaration = format!("\n{} = [", feature.trim_end_matches('`'));
            assert!(include_str!("../Cargo.toml").contains(&declaration), "{feature}");
        }
    }

    #[test]
    fn a_panic_on_the_engine_s_thread_becomes_words() {
        let statements = crate::sql::parse("CREATE STREAM s (n INTEGER) USING faulty").unwrap();
        let instance = Instance::new(Zone::UTC, Timestamp::default(), "test");
        let prepared = instance.prepare(&statements[0], Origin::Request).unwrap();
        let adapters = Adapters { all: vec![Box::new(Faulty)], ..Adapters::new(Zone::UTC) };
        let refusal =
            adapters.link(prepared.connections().next().unwrap(), Access::Request).err().unwrap();
        assert_eq!([refusal.message, address_of(&Faulty)], [PANICKED; 2]);
    }
}
