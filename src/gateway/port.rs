//! Where one running adapter hands over what it has.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use tokio_util::task::AbortOnDropHandle;
use transom_sdk::{
    Error, Found, Host, Inlet, Message, Reading, Registry, ServiceLink, Text, Value, async_trait,
};

use super::Handle;
use super::driver::Driver;
use crate::engine::Input;

/// An adapter's task. Dropping this ends it, and voids what it sent that is still in the inbox:
/// that might not fit the table that has since taken the name.
pub struct Task {
    pub ended: AbortOnDropHandle<()>,
    _lease: Arc<()>,
}

impl Task {
    /// Runs `work` for the source, sink, service or discovery `name`. An error or a panic goes to
    /// `sys.errors`.
    pub fn spawn<F>(handle: &Handle, name: Text, work: impl FnOnce(Arc<Port>) -> F) -> Self
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        Self::spawn_on(&handle.facilities.runtime, handle, name, work)
    }

    pub fn spawn_on<F>(
        runtime: &tokio::runtime::Handle,
        handle: &Handle,
        name: Text,
        work: impl FnOnce(Arc<Port>) -> F,
    ) -> Self
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let lease = Arc::new(());
        let port = Arc::new(Port { name, handle: handle.clone(), lease: Arc::downgrade(&lease) });
        let work = work(port.clone());
        let task = runtime.spawn(async move {
            if let Err(error) = shielded(work).await.flatten() {
                port.problem(format!("stopped: {error}")).await;
            }
        });
        Self { ended: AbortOnDropHandle::new(task), _lease: lease }
    }
}

/// Turns a panic in an adapter into an error. The panic's text may hold a secret, and is left out.
pub async fn shielded<T>(work: impl Future<Output = T>) -> Result<T, Error> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.map_err(|_| Error::new(crate::adapters::PANICKED))
}

pub struct Port {
    pub name: Text,
    pub handle: Handle,
    lease: Weak<()>,
}

impl Port {
    pub fn host(&self) -> Arc<dyn Host> {
        self.handle.facilities.clone()
    }

    pub async fn problem(&self, problem: impl ToString) {
        let problem = Input::Problem { source: self.name.clone(), message: problem.to_string() };
        self.feed(vec![problem]).await;
    }

    async fn feed(&self, inputs: Vec<Input>) {
        self.tell(move |driver, name| driver.feed(name, inputs)).await;
    }

    async fn tell(&self, job: impl FnOnce(&mut Driver, &Text) + Send + 'static) {
        let (name, lease) = (self.name.clone(), self.lease.clone());
        let job = move |driver: &mut Driver| {
            if lease.strong_count() > 0 {
                job(driver, &name);
            }
        };
        // A gateway that is stopping ends this task too.
        _ = self.handle.tell(job).await;
    }
}

#[async_trait]
impl Inlet for Port {
    fn ready(&self) {
        let is_current = || self.lease.strong_count() > 0;
        self.handle.deaf.send_if_modified(|deaf| is_current() && deaf.remove(&self.name));
    }

    async fn deliver(&self, Message { mut readings, problems, .. }: Message) {
        // Its sender keeps what is not acknowledged, for the next start.
        if self.handle.is_stopping.load(Ordering::Relaxed) {
            return std::future::pending().await;
        }
        let values = readings.iter_mut().flat_map(|reading| match reading {
            Reading::Row(values) => values.as_mut_slice(),
            _ => &mut [],
        });
        let blobs = values.flatten().filter(|value| matches!(value, Value::Blob(_))).collect();
        self.handle.facilities.blobs.stow(blobs).await;

        let source = || self.name.clone();
        let write = (!readings.is_empty()).then(|| Input::Write { table: source(), readings });
        let problem =
            |error: Error| Input::Problem { source: source(), message: error.to_string() };
        self.feed(write.into_iter().chain(problems.into_iter().map(problem)).collect()).await;
    }

    async fn stored(&self) -> Result<(), Error> {
        let lease = self.lease.clone();
        let barrier =
            move |driver: &mut Driver| lease.upgrade().map(|_| driver.journal.store().barrier());
        let barrier = self.handle.ask(barrier).await.map_err(Error::new)?;
        let barrier = barrier.ok_or_else(|| Error::new("the source was dropped or replaced"))?;
        barrier.wait().await.map_err(Error::new)
    }
}

#[async_trait]
impl ServiceLink for Port {
    async fn presence(&self, is_present: bool) {
        self.feed(vec![Input::Presence { name: self.name.clone(), is_present }]).await;
    }

    async fn event(&self, name: &str, mut values: Vec<Value>) {
        self.handle.facilities.blobs.stow(values.iter_mut().collect()).await;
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
        let interface = self.1.clone();
        self.0.tell(move |driver, discovery| driver.found(discovery, &interface, device)).await;
    }

    async fn lost(&self, name: &str) {
        let name = Text::from(name);
        self.0.tell(move |driver, discovery| driver.lost(discovery, name)).await;
    }

    async fn report(&self, problem: Error) {
        self.0.problem(problem).await;
    }
}

#[cfg(test)]
mod tests {
    use transom_mdns::{Interfaces, Mdns};
    use transom_sdk::Zone;

    use super::*;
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
        let _task = Task::spawn(gateway.handle(), "faulty".into(), |_| async { panic!("secret") });
        let message = "stopped: the adapter panicked, which is a bug in it";
        assert_eq!(*errors.next().await.unwrap()[0].row, ["faulty".into(), message.into()]);
        gateway.stop().await.unwrap();
    }
}
