use std::sync::Arc;
use std::time::Duration;

use rumqttc_v5::{Publish, QoS};
use tokio::sync::watch;
use transom_sdk::{Decoder, Error, Host, Inlet, Message, OptionError, Options, Schema};
use transom_sdk::{Outage, Receipt, Retention, Source, Topic, excerpt};

use crate::client::{Arrival, Connection, Kind, Listener, Purpose, Recipient, State, Target};
use crate::sparkplug::Sparkplug;
use crate::topic::{Filter, Pattern};

/// Dropped messages are reported together, at most this often.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub struct MqttSource {
    target: Target,
    qos: QoS,
    format: Format,
}

/// Which messages a source takes, and how it reads them.
enum Format {
    Plain(Pattern, Decoder),
    Sparkplug(Box<Sparkplug>),
}

impl Format {
    fn new(schema: &Schema, options: &mut Options) -> Result<Self, OptionError> {
        if options.choice("format", &[("json", false), ("sparkplug", true)])? == Some(true) {
            return Ok(Self::Sparkplug(Sparkplug::new(schema, options)?.into()));
        }
        let pattern =
            options.required_with("topic", "sensors/+", |topic| Pattern::parse(topic, schema))?;
        let decoder = Decoder::new(schema, &pattern.columns, options)?;
        Ok(Self::Plain(pattern, decoder))
    }

    fn filter(&self) -> &Filter {
        match self {
            Self::Plain(pattern, _) => &pattern.filter,
            Self::Sparkplug(sparkplug) => &sparkplug.filter,
        }
    }

    /// A retained message is old news, which only a table of the latest messages has a use for.
    fn takes_retained(&self) -> bool {
        matches!(self, Self::Plain(_, decoder) if decoder.is_keyed_table())
    }

    fn decode(&self, topic: &str, payload: &[u8]) -> Message {
        match self {
            Self::Plain(pattern, decoder) => decoder.decode(topic, &pattern.parts(topic), payload),
            Self::Sparkplug(sparkplug) => sparkplug.decode(topic, payload.to_vec().into()),
        }
    }
}

impl MqttSource {
    pub fn new(
        target: Target,
        schema: &Schema,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        let format = Format::new(schema, options)?;
        Ok(Self { target, qos: crate::qos_option(options)?, format })
    }
}

#[transom_sdk::async_trait]
impl Source for MqttSource {
    async fn run(self: Box<Self>, host: Arc<dyn Host>, inlet: Arc<dyn Inlet>) -> Result<(), Error> {
        let Self { target, qos, format } = *self;
        let connection = target.connection(&*host, Purpose::Sources).await?;
        let (filter, takes_retained) = (format.filter().clone(), format.takes_retained());
        let (problems, changes) = watch::channel(Problems::default());
        let reader = Arc::new(Reader { format, inlet, problems });
        let listener = Listener::new(filter, qos, reader.clone()).with_retained(takes_retained);
        let is_queued = takes_retained || qos != QoS::AtMostOnce;
        let sparkplug = reader.sparkplug();
        let file = sparkplug.and_then(|sparkplug| sparkplug.restore(&*host));
        let _listening = connection.listen(listener);
        let maintain = async {
            let Some(sparkplug) = sparkplug else { return std::future::pending().await };
            let commands = match sparkplug.asks_for_births {
                true => Some(target.connection(&*host, Purpose::Others).await?),
                false => None,
            };
            Ok(sparkplug.maintain(commands.as_deref(), file.as_deref(), &*reader.inlet).await)
        };
        tokio::select! {
            Err(why) = maintain => return Err(why),
            () = report_outages(&connection, &*reader.inlet, is_queued) => {}
            () = report_problems(changes, &reader) => {}
        }
        Err(Error::new("the connection to the MQTT broker was shut down"))
    }

    fn is_light(&self) -> bool {
        true
    }

    fn dry_run(&self, topic: &str, payload: &[u8]) -> Option<Message> {
        self.format.filter().matches(topic).then(|| self.format.decode(topic, payload))
    }
}

/// A running source.
struct Reader {
    format: Format,
    inlet: Arc<dyn Inlet>,
    problems: watch::Sender<Problems>,
}

impl Reader {
    fn sparkplug(&self) -> Option<&Sparkplug> {
        if let Format::Sparkplug(sparkplug) = &self.format { Some(sparkplug) } else { None }
    }
}

/// What a source has yet to report.
#[derive(Default)]
struct Problems {
    dropped: u64,
    last_cause: String,
    refusal: Option<Error>,
}

#[transom_sdk::async_trait]
impl Recipient for Reader {
    fn subscribed(&self, outcome: Result<(), Error>) {
        match outcome {
            Ok(()) => {
                self.sparkplug().into_iter().for_each(Sparkplug::subscribed);
                self.inlet.ready();
            }
            Err(why) => self.problems.send_modify(|problems| problems.refusal = Some(why)),
        }
    }

    fn dropped(&self, topic: &str, why: &str) {
        self.problems.send_modify(|problems| {
            problems.dropped += 1;
            problems.last_cause = format!("{}: {why}", excerpt(topic));
        });
    }

    async fn receive(&self, topic: &str, packet: &Publish, arrival: Arrival) {
        let Arrival { kind, checksum, serial, is_queued, may_be_missed } = arrival;
        // Such a message gives no rows, but must be known when it comes again.
        let is_only_noted = matches!(kind, Kind::Copy | Kind::Superseded);
        let mut message = match is_only_noted {
            true => Message::default(),
            false => self.format.decode(topic, &packet.payload),
        };
        message.is_queued = is_queued;
        message.receipt =
            serial.map(|serial| Receipt::new(packet.pkid.into(), checksum, serial, packet.dup));
        let retention = match kind {
            _ if !self.format.takes_retained() => None,
            Kind::Copy => None,
            Kind::Replay => Some(Retention::Replayed { may_be_missed }),
            Kind::Superseded => Some(Retention::Replayed { may_be_missed: false }),
            Kind::Live if packet.retain => Some(Retention::Retained),
            Kind::Live => Some(Retention::Plain),
        };
        message.topic = retention.map(|retention| Topic::new(topic, checksum, retention));
        if is_only_noted || !message.readings.is_empty() || !message.problems.is_empty() {
            // The source holds the only receiver, and may be dropped while the gateway is behind.
            tokio::select! {
                biased;
                () = self.inlet.deliver(message) => {}
                () = self.problems.closed() => {}
            }
        }
    }

    async fn stored(&self) -> Result<(), Error> {
        self.inlet.stored().await
    }

    async fn next_commit(&self) {
        self.inlet.next_commit().await;
    }

    async fn confirmed(&self, before: u64) {
        self.inlet.confirmed(before).await;
    }
}

async fn report_outages(connection: &Connection, inlet: &dyn Inlet, is_queued: bool) {
    let mut states = connection.state();
    states.mark_changed();
    while states.changed().await.is_ok() {
        let state = states.borrow_and_update().clone();
        if let State::Down(why) = state {
            let mut outage = Outage::new(why.clone());
            (outage.silence, outage.is_queued) = (connection.silence(), is_queued);
            inlet.interrupted(outage).await;
            report(inlet, vec![why]).await;
        }
    }
}

async fn report_problems(mut changes: watch::Receiver<Problems>, reader: &Reader) {
    while changes.changed().await.is_ok() {
        let mut problems = Problems::default();
        reader.problems.send_if_modified(|unreported| {
            std::mem::swap(unreported, &mut problems);
            false
        });
        let Problems { dropped, last_cause, refusal } = problems;
        let loss = match dropped {
            0 => None,
            1 => Some(format!("dropped a message on {last_cause}")),
            _ => Some(format!("dropped {dropped} messages, the last on {last_cause}")),
        };
        report(&*reader.inlet, loss.map(Error::new).into_iter().chain(refusal).collect()).await;
        tokio::time::sleep(REPORT_INTERVAL).await;
    }
}

async fn report(inlet: &dyn Inlet, problems: Vec<Error>) {
    if !problems.is_empty() {
        let mut message = Message::default();
        message.problems = problems;
        inlet.deliver(message).await;
    }
}
