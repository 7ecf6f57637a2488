//! A device that is declared, and called by its topics.

pub mod command;
mod route;

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use tokio::sync::{Mutex, OnceCell};
use transom_sdk::plain::Outputs;
use transom_sdk::{Call, CallError, Error, Host, Interface, OptionError, Options, Service};
use transom_sdk::{ServiceLink, Text, Type, Value};

use self::route::{Reply, Request, Route, Rows};
use crate::availability::{Availability, Mode, Signal};
use crate::client::{Connection, Message, Purpose, Subscriber, SubscriberEvent, Target, Version};
use crate::topic::{self, Filter};

/// It starts anywhere, so that an answer to the last run does not fit a call of this one.
static CALLS: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..)));

pub struct MqttService {
    target: Target,
    connection: OnceCell<Arc<Connection>>,
    address: String,
    routes: Vec<Route>,
    events: Vec<Event>,
    availability: Availability,
    says_offline: AtomicBool,
    /// Held through a call whose answer cannot be told from another's.
    turn: Mutex<()>,
}

struct Event {
    name: Text,
    filter: Filter,
    fields: Outputs,
}

impl MqttService {
    pub fn new(
        target: Target,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        let base =
            options.parsed_with("topic", |it| topic::check_name(it).map(|()| it.to_owned()))?;
        let base = base.as_deref().or(options.has("topic").then_some("device"));
        let routes = interface.functions.iter().map(|function| Route::new(function, base, options));
        let routes = routes.collect::<Result<_, _>>()?;
        let events = interface.events.iter().map(|event| {
            let filter = member_topic(&event.name, base, options, str::parse)?;
            Ok(Event {
                name: event.name.clone(),
                filter,
                fields: Outputs::of_event(event, options)?,
            })
        });
        let events = events.collect::<Result<_, _>>()?;
        let signal = options.parsed("availability")?.map(|filter| Signal::usual(filter, true));
        Ok(Self {
            target,
            connection: OnceCell::new(),
            address: format!(
                "mqtt:{}",
                base.filter(|_| !options.is_secret("topic")).unwrap_or("…")
            ),
            routes,
            events,
            availability: Availability::new(signal.into_iter().collect(), Mode::All),
            says_offline: AtomicBool::new(false),
            turn: Mutex::new(()),
        })
    }

    async fn connection(&self, host: &dyn Host) -> Result<&Arc<Connection>, Error> {
        self.connection.get_or_try_init(|| self.target.connection(host, Purpose::Others)).await
    }

    async fn report(&self, message: &Message, link: &dyn ServiceLink) {
        for event in self.events.iter().filter(|event| event.filter.matches(&message.topic)) {
            let mut problems = Vec::new();
            let rows = event.fields.read(&message.payload, &mut problems);
            problems.extend(rows.as_ref().err().cloned());
            // A message with none of the fields is about something else.
            let is_it = |row: &Vec<Value>| row.is_empty() || !row.iter().all(Value::is_null);
            for values in rows.into_iter().flatten().filter(is_it) {
                link.event(&event.name, values).await;
            }
            for why in problems {
                link.report(Error::new(format!("event `{}`: {why}", event.name))).await;
            }
        }
    }
}

#[transom_sdk::async_trait]
impl Service for MqttService {
    async fn call(&self, host: &Arc<dyn Host>, call: &Call) -> Result<Rows, CallError> {
        let name = &call.function.name;
        let route = self.routes.iter().find(|route| route.name.eq_ignore_ascii_case(name));
        let route = route.ok_or_else(|| CallError::Refused(Error::new(format!("no `{name}`"))))?;
        // Small enough for firmware that reads it into a signed 32-bit integer.
        let number = CALLS.fetch_add(1, Ordering::Relaxed) % (1 << 31);
        let request = route.request(call, number, &format!("transom-{}", host.identity()));
        let Request { topic, payload, properties, reply_topic } =
            request.map_err(CallError::Refused)?;
        let connection = self.connection(&**host).await.map_err(CallError::Unreachable)?;
        connection.up().await.map_err(CallError::Unreachable)?;
        let send = command::send(connection, topic, payload, properties);
        let Some(reply_topic) = reply_topic else {
            let done = |ty| if ty == Type::Boolean { true.into() } else { Value::Null };
            return send
                .await
                .map(|()| vec![call.function.outputs.iter().map(|it| done(it.ty)).collect()]);
        };
        let _turn = match route.reply {
            Reply::Correlated if connection.outbox.version() == Some(Version::V4) => {
                let why =
                    format!("the broker has only MQTT 3.1.1, so `{name}.reply` must be given");
                return Err(CallError::Refused(Error::new(why)));
            }
            Reply::Next(_) => Some(self.turn.lock().await),
            _ => None,
        };
        let mut subscriber = Subscriber::new(connection, Filter::exactly(&reply_topic));
        loop {
            match subscriber.next().await {
                SubscriberEvent::Ready => break,
                SubscriberEvent::Message(_) => {}
                SubscriberEvent::Problem(why) | SubscriberEvent::Down(why) => {
                    return Err(CallError::Unreachable(why));
                }
            }
        }
        send.await?;
        loop {
            match subscriber.next().await {
                SubscriberEvent::Message(message) => match route.answer(number, message) {
                    Some(outcome) => return outcome,
                    None => continue,
                },
                SubscriberEvent::Problem(why) => return Err(CallError::Unclear(why)),
                SubscriberEvent::Down(why) => return Err(CallError::Lost(why)),
                SubscriberEvent::Ready => {}
            }
        }
    }

    async fn ping(&self, host: &Arc<dyn Host>) -> Result<(), Error> {
        self.connection(&**host).await?.up().await?;
        match self.says_offline.load(Ordering::Relaxed) {
            true => Err(Error::new("it is said to be offline")),
            false => Ok(()),
        }
    }

    async fn watch(&self, host: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        let connection = match self.connection(&**host).await {
            Ok(connection) => connection,
            Err(why) => {
                link.presence(false).await;
                return link.report(why).await;
            }
        };
        let mut availability = self.availability.clone();
        let events = self.events.iter().map(|event| event.filter.clone());
        let mut subscriber = Subscriber::new(connection, availability.filters().chain(events));
        let (mut is_linked, mut was_present) = (true, true);
        loop {
            let event = subscriber.next().await;
            match &event {
                SubscriberEvent::Message(message) => availability.handle(message),
                SubscriberEvent::Ready => is_linked = true,
                SubscriberEvent::Problem(_) => {}
                SubscriberEvent::Down(_) => {
                    is_linked = false;
                    availability.forget_absence();
                }
            }
            self.says_offline.store(!availability.is_available(), Ordering::Relaxed);
            let is_present = is_linked && availability.is_available();
            if std::mem::replace(&mut was_present, is_present) != is_present {
                link.presence(is_present).await;
            }
            match event {
                SubscriberEvent::Message(message) if !message.is_retained => {
                    self.report(&message, &*link).await
                }
                SubscriberEvent::Problem(why) | SubscriberEvent::Down(why) => {
                    link.report(why).await
                }
                _ => {}
            }
        }
    }

    fn address(&self) -> String {
        self.address.clone()
    }
}

/// The option `member.topic`, which is `base/member` if it is left out.
fn member_topic<T>(
    member: &str,
    base: Option<&str>,
    options: &mut Options,
    parse: impl Fn(&str) -> Result<T, Error>,
) -> Result<T, OptionError> {
    let key = Options::key(member, "topic");
    match base.filter(|_| !options.has(&key)) {
        None => options.required_with(&key, &format!("devices/lobby/{member}"), parse),
        Some(base) => {
            options.also_known(&[&key]);
            parse(&format!("{base}/{member}")).map_err(|why| OptionError::invalid("topic", why))
        }
    }
}
