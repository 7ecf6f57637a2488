//! Stands in for the gateway.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use transom_coap::Coap;
use transom_mdns::{Interfaces, Mdns};
use transom_sdk::{Adapter, Blob, Call, CallError, Error, Event, Field, Function, Host, Interface};
use transom_sdk::{Options, Service, ServiceLink, Setting, Sighting, Type, Value, Zone};

pub type Answer = Result<Vec<Vec<Value>>, CallError>;

pub fn interface() -> Interface {
    let function = |name, output, ty, is_action| {
        let inputs = vec![Field::new("target", Type::Text)];
        Function::new(name, inputs, vec![Field::new(output, ty)], is_action)
    };
    let functions = vec![
        function("checkCoverage", "status", Type::Boolean, false),
        function("takePhoto", "result", Type::Blob, true),
        function("read", "text", Type::Text, false),
        function("write", "text", Type::Text, true),
    ];
    Interface::new(
        "camera",
        functions,
        vec![Event::new("tampered", vec![Field::new("level", Type::Float)])],
    )
}

pub fn options(given: &[(&str, &str)]) -> Options {
    let given =
        given.iter().map(|&(name, text)| (name.into(), Setting::Plain(Value::Text(text.into()))));
    Options::new(given.collect(), Zone::UTC)
}

pub fn service_of(coap: &Coap, address: SocketAddr, given: &[(&str, &str)]) -> Arc<dyn Service> {
    let url = format!("coap://{address}");
    let mut options = options(&[&[("url", url.as_str())], given].concat());
    let service = coap.service(&interface(), &mut options).unwrap();
    options.finish().unwrap();
    service
}

/// A service that retransmits too late for a slow test machine to matter.
pub fn service(address: SocketAddr) -> Arc<dyn Service> {
    let patient = [("ack_timeout", "30 s"), ("heartbeat", "1 hour"), ("renew", "1 hour")];
    service_of(&Coap::default(), address, &patient)
}

/// Starts a call, whose key is `k-{target}`.
pub fn call(
    service: &Arc<dyn Service>,
    name: &str,
    target: &str,
) -> impl Future<Output = Answer> + use<> {
    let function = interface().functions.into_iter().find(|f| *f.name == *name).unwrap();
    let key = format!("k-{target:.8}");
    let call = Call::new(Arc::new(function), vec![Value::Text(target.into())], key);
    let service = service.clone();
    let task = tokio::spawn(async move { service.call(&host(), &call).await });
    async { soon(task).await.unwrap() }
}

pub fn text(text: &str) -> Answer {
    Ok(vec![vec![Value::Text(text.into())]])
}

/// The outcome that the gateway would record, with the error's words after the address.
pub fn outcome(answer: Answer) -> String {
    let error = answer.unwrap_err();
    let kind = format!("{error:?}");
    format!(
        "{}: {}",
        kind.split('(').next().unwrap(),
        error.to_string().split_once(": ").unwrap().1
    )
}

/// Fails a test that would otherwise hang.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it never happened")
}

struct Loopback(Mdns);

pub fn host() -> Arc<dyn Host> {
    Arc::new(Loopback(Mdns::new(Interfaces::Loopback)))
}

#[transom_sdk::async_trait]
impl Host for Loopback {
    fn identity(&self) -> &str {
        "test"
    }

    fn browse(&self, service_type: &str) -> Result<BoxStream<'static, Sighting>, Error> {
        self.0.browse(service_type)
    }

    async fn broker(&self) -> Result<String, Error> {
        Err(Error::new("no broker"))
    }

    async fn publish(&self, _: &Blob) -> Result<String, Error> {
        Err(Error::new("no web server"))
    }
}

/// What a watched service reports, a line each.
pub struct Watch {
    lines: mpsc::UnboundedReceiver<String>,
    _task: AbortOnDropHandle<()>,
}

impl Watch {
    pub fn new(service: &Arc<dyn Service>) -> Self {
        let (service, (link, lines)) = (service.clone(), mpsc::unbounded_channel());
        let task = tokio::spawn(async move { service.watch(&host(), Arc::new(Link(link))).await });
        Self { lines, _task: AbortOnDropHandle::new(task) }
    }

    pub async fn next(&mut self) -> String {
        soon(self.lines.recv()).await.unwrap()
    }
}

struct Link(mpsc::UnboundedSender<String>);

#[transom_sdk::async_trait]
impl ServiceLink for Link {
    async fn presence(&self, is_present: bool) {
        _ = self.0.send(if is_present { "present" } else { "absent" }.into());
    }

    async fn event(&self, name: &str, values: Vec<Value>) {
        _ = self.0.send(format!("{name} {}", values[0].as_f64().unwrap()));
    }

    async fn report(&self, problem: Error) {
        _ = self.0.send(problem.to_string());
    }
}
