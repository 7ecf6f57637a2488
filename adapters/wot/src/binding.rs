//! An interface as one Thing implements it: a service of a transport for each place that it uses.

use std::sync::Arc;

use futures_util::future::join_all;
use transom_sdk::{Call, CallError, Error, Event, Field, Function, Host, Interface, Options};
use transom_sdk::{Service, ServiceLink, Type, Value, async_trait};

use crate::cover::{Listening, Role, Way};
use crate::home::Home;
use crate::href;
use crate::payload::Body;
use crate::transports::{Endpoint, Given, Transports, plain};

pub struct Binding {
    parts: Vec<Arc<Part>>,
    address: String,
}

/// The members that are done at one endpoint.
struct Part {
    endpoint: Endpoint,
    service: Arc<dyn Service>,
    ways: Vec<Way>,
}

impl Binding {
    pub fn new(mut ways: Vec<Way>, home: &Home, transports: &Transports) -> Result<Self, Error> {
        let mut parts = Vec::new();
        while let Some(endpoint) = ways.first().map(|way| way.endpoint.clone()) {
            let ways: Vec<_> = ways.extract_if(.., |way| way.endpoint == endpoint).collect();
            let (events, functions): (Vec<_>, Vec<_>) = ways.iter().partition(|way| is_event(way));
            let functions = functions.into_iter().map(function).collect();
            let events = events.into_iter().map(|way| Event::new(way.name.clone(), outputs(way)));
            let interface = Interface::new("thing", functions, events.collect());
            let mut given: Given = ways.iter().flat_map(options).collect();
            // CoAP tells a restart by its pings. HTTP has no use for them here.
            given.extend((!endpoint.is_coap()).then(|| plain("heartbeat", "1 hour")));
            let service = transports.service(&endpoint, home.is_secret, &interface, given);
            let unusable = |why| Error::new(format!("its description cannot be followed: {why}"));
            parts.push(Arc::new(Part { service: service.map_err(unusable)?, endpoint, ways }));
        }
        Ok(Self { parts, address: home.label() })
    }
}

#[async_trait]
impl Service for Binding {
    async fn call(&self, host: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let name = &call.function.name;
        let found = self.parts.iter().find_map(|part| Some((part, part.way(name, false)?)));
        let unknown = || CallError::Refused(Error::new(format!("no function `{name}`")));
        let (part, way) = found.ok_or_else(unknown)?;
        let inner = Call::new(function(way).into(), way.inputs(&call.inputs), call.key.clone());
        let rows = part.service.call(host, &inner).await?;
        rows.into_iter().map(|row| way.reading.row(row).map_err(CallError::Unclear)).collect()
    }

    async fn ping(&self, host: &Arc<dyn Host>) -> Result<(), Error> {
        join_all(self.parts.iter().map(|part| part.service.ping(host))).await.into_iter().collect()
    }

    /// Reports events. Presence is for whoever read the description to tell.
    async fn watch(&self, host: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        let is_watched =
            |part: &&Arc<Part>| part.endpoint.is_dtls() || part.ways.iter().any(is_event);
        let watches = self.parts.iter().filter(is_watched).map(|part| {
            part.service.watch(host, Arc::new(Relay { part: part.clone(), link: link.clone() }))
        });
        join_all(watches).await;
    }

    fn address(&self) -> String {
        self.address.clone()
    }
}

impl Part {
    fn way(&self, name: &str, wants_event: bool) -> Option<&Way> {
        let mut ways = self.ways.iter().filter(|way| is_event(way) == wants_event);
        ways.find(|way| way.name.eq_ignore_ascii_case(name))
    }
}

/// Passes a transport's events on, as the interface declares them.
struct Relay {
    part: Arc<Part>,
    link: Arc<dyn ServiceLink>,
}

#[async_trait]
impl ServiceLink for Relay {
    async fn presence(&self, _: bool) {}

    async fn event(&self, name: &str, values: Vec<Value>) {
        match self.part.way(name, true).map(|way| way.reading.row(values)) {
            Some(Ok(values)) => self.link.event(name, values).await,
            Some(Err(why)) => self.report(Error::new(format!("event `{name}`: {why}"))).await,
            None => {}
        }
    }

    async fn report(&self, problem: Error) {
        self.link.report(problem).await;
    }
}

fn is_event(way: &Way) -> bool {
    way.role == Role::Event
}

/// The function that the transport is asked for. Its inputs are those of [`Way::inputs`].
fn function(way: &Way) -> Function {
    let variables = (0..way.variables.len()).map(href::input_name);
    let names = variables.chain((way.body != Body::None).then(|| "body".into()));
    let inputs = names.map(|name| Field::new(name, Type::Json)).collect();
    Function::new(way.name.clone(), inputs, outputs(way), way.role == Role::Action)
}

fn outputs(way: &Way) -> Vec<Field> {
    way.reading.fields.iter().map(|(field, _)| field.clone()).collect()
}

/// The mapping that an integrator would otherwise have written.
fn options(way: &Way) -> Given {
    let option = |name: &str, value: &str| plain(Options::key(&way.name, name), value);
    let mut given = vec![option("path", &way.path)];
    let fields = way.reading.fields.iter();
    given.extend(fields.map(|(field, path)| option(&Options::key(&field.name, "path"), path)));
    given.extend(way.listening.as_ref().map(|listening| match listening {
        Listening::Stream(name) => option("name", name.as_deref().unwrap_or("*")),
        Listening::LongPoll => option("longpoll", "true"),
        Listening::Poll => option("every", "1 second"),
    }));
    // JSON is what a Thing sends unasked.
    let accept = way.accept.strip_prefix("application/").filter(|_| way.endpoint.is_coap());
    if let Some(format @ ("cbor" | "senml+json" | "senml+cbor")) = accept {
        given.push(option("accept", format));
    }
    if !is_event(way) {
        given.push(option("method", &way.method));
        given.push(match way.body {
            Body::None => option("format", "none"),
            Body::Raw(_) => option("payload", "{body}"),
            Body::Whole(_) | Body::Members(_) => option("format", "value"),
        });
    }
    given
}
