//! What a watched service tells the gateway, with the reason for its absence.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use transom_sdk::{Error, ServiceLink, Value, async_trait};

use crate::engine::Input;
use crate::gateway::port::Port;

/// A problem that is reported this soon before an absence is its reason.
const REASON_LIFETIME: Duration = Duration::from_secs(1);

/// Gives `sys.services` the problem that a service reports as it goes absent, or while it is.
pub struct ExplainingLink {
    port: Arc<Port>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_absent: bool,
    problem: Option<(Instant, Error)>,
}

impl ExplainingLink {
    pub fn new(port: Arc<Port>) -> Self {
        Self { port, state: Mutex::default() }
    }

    fn absence(&self, why: &Error) -> Input {
        Input::Absence { name: self.port.name.clone(), why: why.to_string().into() }
    }
}

#[async_trait]
impl ServiceLink for ExplainingLink {
    async fn presence(&self, is_present: bool) {
        let absence = {
            let mut state = self.state.lock();
            let was_absent = std::mem::replace(&mut state.is_absent, !is_present);
            state.problem.take_if(|(reported, _)| {
                is_present || (!was_absent && reported.elapsed() > REASON_LIFETIME)
            });
            state.problem.as_ref().map(|(_, why)| self.absence(why))
        };
        match absence {
            Some(absence) => self.port.feed(vec![absence]).await,
            None => self.port.presence(is_present).await,
        }
    }

    async fn event(&self, name: &str, values: Vec<Value>) {
        ServiceLink::event(&*self.port, name, values).await;
    }

    async fn report(&self, problem: Error) {
        ServiceLink::report(&*self.port, problem.clone()).await;
        let absence = {
            let mut state = self.state.lock();
            let absence = state.is_absent.then(|| self.absence(&problem));
            state.problem = Some((Instant::now(), problem));
            absence
        };
        if let Some(absence) = absence {
            self.port.feed(vec![absence]).await;
        }
    }
}
