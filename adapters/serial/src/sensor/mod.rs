//! Sensors, as the source of a stream or table, or as a service whose events are their readings.

mod dialect;
mod feed;
pub(crate) mod ld2410;
pub(crate) mod lines;

use std::sync::Arc;

use transom_pantilt::{refused, unclear};
use transom_sdk::{
    Call, CallError, Column, Decoder, Error, Field, Host, Inlet, Interface, Message,
};
use transom_sdk::{OptionError, Options, Schema, Service, ServiceLink, Source, Text, Value};
use transom_sdk::{Outage, Reading as Row, async_trait};

use crate::Connect;
use crate::port::Port;
pub use dialect::Dialect;
use feed::{Feed, News};

/// What a sensor said, in the form that columns are read from.
pub struct Reading {
    pub json: String,
    /// What must differ for a reading to be a change.
    state: Option<u8>,
}

/// Passes on only changes, if the options say so.
struct Filter {
    is_only_changes: bool,
    latest: Option<u8>,
}

impl Filter {
    fn of(dialect: &Dialect) -> Self {
        let is_only_changes = matches!(dialect, Dialect::Ld2410 { is_only_changes: true });
        Self { is_only_changes, latest: None }
    }

    fn passes(&mut self, reading: &Reading) -> bool {
        std::mem::replace(&mut self.latest, reading.state) != reading.state || !self.is_only_changes
    }
}

pub fn source(
    mut dialect: Dialect,
    port: Port,
    schema: &Schema,
    options: &mut Options,
) -> Result<Box<dyn Source>, OptionError> {
    dialect.fit(schema)?;
    Ok(Box::new(Readings { port, dialect, decoder: Decoder::new(schema, &[], options)? }))
}

struct Readings {
    port: Port,
    dialect: Dialect,
    decoder: Decoder,
}

#[async_trait]
impl Source for Readings {
    async fn run(self: Box<Self>, host: Arc<dyn Host>, inlet: Arc<dyn Inlet>) -> Result<(), Error> {
        let mut feed = Feed::new(&self.port, &self.dialect, host.as_ref());
        let (mut filter, label) = (Filter::of(&self.dialect), self.port.to_string());
        let mut news = feed.next().await;
        // Whatever the first news is: an unplugged sensor must not keep the gateway from starting.
        inlet.ready();
        let mut is_away = false;
        loop {
            if matches!(news, News::Reading(_) | News::Listening) && std::mem::take(&mut is_away) {
                inlet.ready();
            }
            match news {
                News::Reading(reading) if filter.passes(&reading) => {
                    inlet.deliver(self.decoder.decode(&label, &[], reading.json.as_bytes())).await;
                }
                News::Reading(_) | News::Listening => {}
                News::Problem(why) => inlet.deliver(problem(why)).await,
                News::Away(why) => {
                    let why = Error::new(why);
                    is_away = true;
                    inlet.interrupted(Outage::new(why.clone())).await;
                    inlet.deliver(problem(why)).await;
                }
            }
            news = feed.next().await;
        }
    }
}

fn problem(why: Error) -> Message {
    let mut message = Message::default();
    message.problems.push(why);
    message
}

pub fn connect(
    mut dialect: Dialect,
    interface: &Interface,
    options: &mut Options,
) -> Result<Connect, OptionError> {
    if let Some(it) = interface.functions.iter().find(|it| it.is_action || !it.inputs.is_empty()) {
        let why = "a sensor has only events, and functions with no inputs";
        return Err(OptionError::new(format!("`{}` cannot be done: {why}", it.name)));
    }
    let mut member = |name: &Text, fields: &[Field]| {
        let columns = fields.iter().map(|field| Column::new(field.name.clone(), field.ty));
        let schema = Schema::new(name.clone(), columns.collect(), true);
        dialect.fit(&schema)?;
        Ok((name.clone(), Decoder::new(&schema, &[], options)?))
    };
    let events = interface.events.iter().map(|it| member(&it.name, &it.fields));
    let events = events.collect::<Result<_, OptionError>>()?;
    let functions = interface.functions.iter().map(|it| member(&it.name, &it.outputs));
    let functions = functions.collect::<Result<_, OptionError>>()?;
    let model = Arc::new(Model { dialect, events, functions });
    Ok(Box::new(move |port| Arc::new(Sensor { port, model: model.clone() })))
}

struct Model {
    dialect: Dialect,
    events: Vec<(Text, Decoder)>,
    functions: Vec<(Text, Decoder)>,
}

struct Sensor {
    port: Port,
    model: Arc<Model>,
}

impl Sensor {
    async fn next_reading(&self, host: &dyn Host) -> Result<Reading, CallError> {
        let mut feed = Feed::new(&self.port, &self.model.dialect, host);
        loop {
            match feed.next().await {
                News::Reading(reading) => return Ok(reading),
                News::Away(why) => return Err(why),
                News::Listening | News::Problem(_) => {}
            }
        }
    }

    /// Leaves out a row that has none of the fields, since it is about something else.
    fn decode(&self, decoder: &Decoder, reading: &Reading) -> (Vec<Vec<Value>>, Vec<Error>) {
        let message = decoder.decode(&self.address(), &[], reading.json.as_bytes());
        let rows = message.readings.into_iter().filter_map(|row| match row {
            Row::Row(cells) if cells.is_empty() || cells.iter().any(Option::is_some) => {
                Some(cells.into_iter().map(Option::unwrap_or_default).collect())
            }
            _ => None,
        });
        (rows.collect(), message.problems)
    }

    async fn raise(&self, reading: &Reading, link: &dyn ServiceLink) {
        for (event, decoder) in &self.model.events {
            let (rows, problems) = self.decode(decoder, reading);
            for values in rows {
                link.event(event, values).await;
            }
            for why in problems {
                link.report(why).await;
            }
        }
    }
}

#[async_trait]
impl Service for Sensor {
    async fn call(&self, host: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let wanted = &call.function.name;
        let known = self.model.functions.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        let (_, decoder) = known.ok_or_else(|| refused(format!("no function `{wanted}`")))?;
        let (rows, problems) = self.decode(decoder, &self.next_reading(host.as_ref()).await?);
        problems.first().map_or(Ok(rows), |why| Err(unclear(why)))
    }

    async fn ping(&self, host: &Arc<dyn Host>) -> Result<(), Error> {
        match self.model.dialect {
            // It may have nothing to say for hours.
            Dialect::Lines { .. } => self.port.listen(host.as_ref()).await.map(drop),
            _ => self.next_reading(host.as_ref()).await.map(drop),
        }
        .map_err(Error::new)
    }

    async fn watch(&self, host: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        let dialect = &self.model.dialect;
        let mut feed = Feed::new(&self.port, dialect, host.as_ref());
        let (mut filter, mut was_present) = (Filter::of(dialect), true);
        loop {
            let news = feed.next().await;
            if feed.is_present() != was_present {
                was_present = !was_present;
                link.presence(was_present).await;
            }
            match news {
                News::Reading(reading) if filter.passes(&reading) => {
                    self.raise(&reading, link.as_ref()).await;
                }
                News::Reading(_) | News::Listening => {}
                News::Problem(why) => link.report(why).await,
                News::Away(why) => link.report(Error::new(why)).await,
            }
        }
    }

    fn address(&self) -> String {
        self.port.to_string()
    }
}
