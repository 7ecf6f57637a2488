//! Where one running adapter hands over what it has.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use transom_sdk::{
    Error, Found, Host, Inlet, Message, Reading, Registry, ServiceLink, Text, Value, async_trait,
};

use super::Failure;
use super::host::Facilities;
use super::report::{Inbox, News, Report};
use crate::engine::Input;

/// An adapter's task. Dropping this ends it, and voids what it sent that is still in the inbox:
/// that might not fit the table that has since taken the name.
pub struct Task {
    pub ended: AbortOnDropHandle<()>,
    _lease: Arc<()>,
}

/// Gives each adapter's task its port.
#[derive(Clone)]
pub struct Ports {
    pub facilities: Arc<Facilities>,
    pub inbox: Arc<dyn Inbox>,
}

impl Ports {
    /// Runs `work` for the source, sink, service or discovery `name`. An error or a panic goes to
    /// `sys.errors`.
    pub fn spawn<F>(&self, name: Text, work: impl FnOnce(Arc<Port>) -> F) -> Task
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        self.spawn_on(&self.facilities.runtime, name, work)
    }

    pub fn spawn_on<F>(
        &self,
        runtime: &tokio::runtime::Handle,
        name: Text,
        work: impl FnOnce(Arc<Port>) -> F,
    ) -> Task
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let (Self { facilities, inbox }, lease) = (self.clone(), Arc::new(()));
        let port = Arc::new(Port { name, facilities, inbox, lease: Arc::downgrade(&lease) });
        let ended = runtime.spawn(port.clone().supervise(work(port).boxed()));
        Task { ended: AbortOnDropHandle::new(ended), _lease: lease }
    }
}

/// Turns a panic in an adapter into an error. The panic's text may hold a secret, and is left out.
pub async fn shielded<T>(work: impl Future<Output = T>) -> Result<T, Error> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.map_err(|_| Error::new(crate::adapters::PANICKED))
}

pub struct Port {
    pub name: Text,
    pub facilities: Arc<Facilities>,
    inbox: Arc<dyn Inbox>,
    lease: Weak<()>,
}

impl Port {
    async fn supervise(self: Arc<Self>, work: BoxFuture<'static, Result<(), Error>>) {
        if let Err(error) = shielded(work).await.flatten() {
            self.problem(format!("stopped: {error}")).await;
        }
    }

    pub fn host(&self) -> Arc<dyn Host> {
        self.facilities.clone()
    }

    pub async fn problem(&self, problem: impl ToString) {
        let problem = Input::Problem { source: self.name.clone(), message: problem.to_string() };
        self.feed(vec![problem]).await;
    }

    async fn feed(&self, inputs: Vec<Input>) {
        self.tell(News::Inputs(inputs)).await;
    }

    async fn tell(&self, news: News) {
        self.inbox.post(Report { from: self.name.clone(), lease: self.lease.clone(), news }).await;
    }
}

#[async_trait]
impl Inlet for Port {
    fn ready(&self) {
        let is_current = || self.lease.strong_count() > 0;
        self.facilities
            .status
            .deaf
            .send_if_modified(|deaf| is_current() && deaf.remove(&self.name));
    }

    async fn deliver(&self, Message { mut readings, problems, .. }: Message) {
        // Its sender keeps what is not acknowledged, for the next start.
        if self.facilities.status.is_stopping() {
            return std::future::pending().await;
        }
        let values = readings.iter_mut().flat_map(|reading| match reading {
            Reading::Row(values) => values.as_mut_slice(),
            _ => &mut [],
        });
        let blobs = values.flatten().filter(|value| matches!(value, Value::Blob(_))).collect();
        self.facilities.blobs.stow(blobs).await;

        let source = || self.name.clone();
        let write = (!readings.is_empty()).then(|| Input::Write { table: source(), readings });
        let problem =
            |error: Error| Input::Problem { source: source(), message: error.to_string() };
        self.feed(write.into_iter().chain(problems.into_iter().map(problem)).collect()).await;
    }

    async fn stored(&self) -> Result<(), Error> {
        let (reply, barrier) = oneshot::channel();
        self.tell(News::Stored(reply)).await;
        let barrier = barrier.await.map_err(|_| match self.lease.strong_count() {
            0 => Error::new("the source was dropped or replaced"),
            _ => Error::new(Failure::Stopped),
        })?;
        barrier.wait().await.map_err(Error::new)
    }
}

#[async_trait]
impl ServiceLink for Port {
    async fn presence(&self, is_present: bool) {
        self.feed(vec![Input::Presence { name: self.name.clone(), is_present }]).await;
    }

    async fn event(&self, name: &str, mut values: Vec<Value>) {
        self.facilities.blobs.stow(values.iter_mut().collect()).await;
        let service = self.name.clone();
        self.feed(vec![Input::Event { service, event: name.into(), values }]).await;
    }

    async fn report(&self, problem: Error) {
        self.problem(problem).await;
    }
}

/// A discovery's port, with the interface that its devices implement.
pub struct Finds(pub Arc<Port>, pub Text);

#[async_trait]
impl Registry for Finds {
    async fn found(&self, device: Found) {
        self.0.tell(News::Found { interface: self.1.clone(), device: Box::new(device) }).await;
    }

    async fn lost(&self, name: &str) {
        self.0.tell(News::Lost(name.into())).await;
    }

    async fn report(&self, problem: Error) {
        self.0.problem(problem).await;
    }
}

#[cfg(test)]
mod tests {
    use transom_mdns::{Interfaces, Mdns};
    use transom_sdk::Zone;

    use crate::gateway::{BrokerChoice, Data, Gateway, Settings};
    use crate::rules::{self, Report, Secrets};

    #[tokio::test(flavor = "multi_thread")]
    async fn an_adapter_s_panic_is_reported_and_the_gateway_goes_on() {
        let (zone, mut unseen) = (Zone::UTC, std::io::sink());
        let rules = rules::check(&[], &zone, Secrets::Unread, &mut Report::new(&mut unseen, false));
        let (mdns, broker) = (Mdns::new(Interfaces::Off), BrokerChoice::Announced);
        let settings = Settings {
            zone,
            data: Data::default(),
            mdns,
            broker,
            bridge_broker: None,
            public_url: None,
        };
        let gateway = Gateway::start(&rules.unwrap(), settings).await.unwrap();

        let mut errors = gateway.handle().watch("sys.errors".into()).await.unwrap();
        let _task = gateway.handle().ports().spawn("faulty".into(), |_| async { panic!("secret") });
        let message = "stopped: the adapter panicked, which is a bug in it";
        assert_eq!(*errors.next().await.unwrap()[0].row, ["faulty".into(), message.into()]);
        gateway.stop().await.unwrap();
    }
}
