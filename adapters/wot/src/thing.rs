//! When a description is read: for a declared Thing, and for an announced one.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;
use transom_sdk::{Backoff, Call, CallError, Candidate, Error, Host, Interface, Service};
use transom_sdk::{ServiceLink, Text, Value, async_trait};

use crate::binding::Binding;
use crate::cover::Cover;
use crate::home::Home;
use crate::transports::Transports;

/// How long a declared Thing has to give its description.
const DESCRIPTION_TIMEOUT: Duration = Duration::from_secs(10);
/// The terms of a description that become attributes, and their names as such.
const ATTRIBUTES: [(&str, &str); 2] = [("title", "title"), ("id", "thing_id")];
const MAX_ATTRIBUTE: usize = 256;

/// A Thing whose description is read when it is first needed, and again after each absence.
pub struct Declared {
    interface: Interface,
    home: Home,
    reader: Arc<dyn Service>,
    transports: Transports,
    binding: Mutex<Option<Arc<Binding>>>,
}

impl Declared {
    pub fn new(
        interface: Interface,
        home: Home,
        reader: Arc<dyn Service>,
        transports: Transports,
    ) -> Self {
        Self { interface, home, reader, transports, binding: Mutex::default() }
    }

    async fn binding(&self, host: &Arc<dyn Host>) -> Result<Arc<Binding>, Error> {
        let Self { home, transports, .. } = self;
        let mut known = self.binding.lock().await;
        if let Some(binding) = &*known {
            return Ok(binding.clone());
        }
        let silence = |_| Error::new(format!("no description came from {}", home.label()));
        let description = &timeout(DESCRIPTION_TIMEOUT, home.read(host, &*self.reader))
            .await
            .map_err(silence)??;
        let ways = Cover { description, home, transports }.interface(&self.interface);
        let binding = Binding::new(ways.map_err(|gap| Error::new(gap.why))?, home, transports)?;
        Ok(known.insert(Arc::new(binding)).clone())
    }

    /// Reports the Thing's events until it is absent.
    async fn follow(&self, binding: &Binding, host: &Arc<dyn Host>, link: &Arc<dyn ServiceLink>) {
        let absence = Arc::new(Absence::default());
        let events = binding.watch(host, link.clone());
        let pings = self.reader.watch(host, absence.clone());
        tokio::select! {
            _ = async { tokio::join!(events, pings) } => {}
            () = absence.0.notified() => {}
        }
    }
}

#[async_trait]
impl Service for Declared {
    async fn call(&self, host: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        self.binding(host).await.map_err(CallError::Unreachable)?.call(host, call).await
    }

    async fn ping(&self, host: &Arc<dyn Host>) -> Result<(), Error> {
        self.binding(host).await?.ping(host).await
    }

    async fn watch(&self, host: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        let (mut backoff, mut reported, mut is_present) = (Backoff::default(), None, true);
        loop {
            match self.binding(host).await {
                Ok(binding) => {
                    if !is_present {
                        link.presence(true).await;
                    }
                    (is_present, reported) = (true, None);
                    self.follow(&binding, host, &link).await;
                    *self.binding.lock().await = None;
                }
                Err(why) if reported.as_ref() == Some(&why) => {}
                Err(why) => link.report(reported.insert(why).clone()).await,
            }
            if std::mem::take(&mut is_present) {
                link.presence(false).await;
            }
            backoff.wait().await;
        }
    }

    fn address(&self) -> String {
        self.home.label()
    }
}

/// Hears only that a service is absent.
#[derive(Default)]
struct Absence(Notify);

#[async_trait]
impl ServiceLink for Absence {
    async fn presence(&self, is_present: bool) {
        if !is_present {
            self.0.notify_one();
        }
    }

    async fn event(&self, _: &str, _: Vec<Value>) {}

    async fn report(&self, _: Error) {}
}

/// A Thing that is found if its description covers the interface.
pub struct Announced {
    interface: Arc<Interface>,
    transports: Arc<Transports>,
    /// Its host, and a service by which to ping that.
    reach: Result<(Home, Arc<dyn Service>), Error>,
}

impl Announced {
    pub fn new(
        interface: Arc<Interface>,
        home: Result<Home, Error>,
        transports: Arc<Transports>,
    ) -> Self {
        let reach = home.and_then(|home| transports.reader(&home).map(|reader| (home, reader)));
        Self { interface, transports, reach }
    }
}

#[async_trait]
impl Candidate for Announced {
    async fn ping(&self, host: &Arc<dyn Host>) -> Result<(), Error> {
        self.reach.as_ref().map_err(Error::clone)?.1.ping(host).await
    }

    async fn examine(
        &self,
        host: &Arc<dyn Host>,
        attributes: &mut Vec<(Text, Value)>,
    ) -> Result<Option<Arc<dyn Service>>, Error> {
        if text(attributes, "type").is_some_and(|kind| kind.as_str() == "Directory") {
            return Ok(None);
        }
        let (home, _) = self.reach.as_ref().map_err(Error::clone)?;
        let (home, transports) = (&home.at(text(attributes, "td"))?, &*self.transports);
        let description = &home.read(host, &*transports.reader(home)?).await?;
        let ways = match (Cover { description, home, transports }).interface(&self.interface) {
            Ok(ways) => ways,
            Err(gap) if gap.is_unrelated => return Ok(None),
            Err(gap) => return Err(Error::new(gap.why)),
        };
        for (term, name) in ATTRIBUTES {
            let value = description.text(term).filter(|value| value.len() <= MAX_ATTRIBUTE);
            if let Some(value) =
                value.filter(|_| attributes.iter().all(|(n, _)| n.as_str() != name))
            {
                attributes.push((name.into(), value.into()));
            }
        }
        Ok(Some(Arc::new(Binding::new(ways, home, transports)?)))
    }
}

fn text<'a>(attributes: &'a [(Text, Value)], name: &str) -> Option<&'a Text> {
    attributes.iter().find(|(known, _)| known.as_str() == name)?.1.as_text()
}
