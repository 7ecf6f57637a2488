use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use transom_devices::{KnxQuirk, KnxRouter};
use transom_knx::Knx;
use transom_sdk::testing::{Recorder, TestHost, action, configure, stream};
use transom_sdk::{
    Adapter, Call, CallError, Function, Interface, Schema, Service, Source, Type, Value,
};

pub type Given<'a> = &'a [(&'a str, &'a str)];

/// A router, and a gateway's adapter that uses it.
pub struct Rig {
    pub router: KnxRouter,
    pub knx: Knx,
    /// The options that reach the router.
    route: Vec<(&'static str, String)>,
}

/// A part of the adapter that runs until this is dropped.
pub struct Running {
    pub heard: Arc<Recorder>,
    pub task: JoinSet<()>,
}

impl Rig {
    pub fn tunnelling(quirks: &[KnxQuirk]) -> Self {
        let router = KnxRouter::start("127.0.0.1:0".parse().unwrap(), false).unwrap();
        router.set_quirks(quirks);
        let route = vec![("url", format!("knx://{}", router.address()))];
        Self { router, knx: Knx::default(), route }
    }

    /// The test must be confined.
    pub fn routing(quirks: &[KnxQuirk]) -> Self {
        let router = KnxRouter::start("127.0.0.1:3671".parse().unwrap(), true).unwrap();
        router.set_quirks(quirks);
        let route = vec![("url", "knx://224.0.23.12".into()), ("interface", "lo".into())];
        Self { router, knx: Knx::default(), route }
    }

    fn options<'a>(&'a self, given: Given<'a>) -> Vec<(&'a str, &'a str)> {
        let route = self.route.iter().map(|(name, value)| (*name, value.as_str()));
        route.chain(given.iter().copied()).collect()
    }

    pub fn source(&self, schema: &Schema, given: Given) -> Result<Box<dyn Source>, String> {
        configure(&self.options(given), |options| self.knx.source(schema, options))
    }

    pub fn start(&self, schema: &Schema, given: Given) -> Running {
        Running::source(self.source(schema, given).unwrap())
    }

    /// A stream of the push button's presses, which may not be ready yet.
    pub fn button(&self) -> Running {
        self.start(&stream(&[("pressed", Type::Boolean)]), &[("pressed.at", "2/0/1 1.001")])
    }

    pub fn service(&self, interface: &Interface, given: Given) -> Result<Arc<dyn Service>, String> {
        configure(&self.options(given), |options| self.knx.service(interface, options))
    }

    /// A service whose action [`turn`] writes to `place`.
    pub fn lamp(&self, place: &str) -> Arc<dyn Service> {
        self.service(&interface(&[&turn()]), &[("state.at", place)]).unwrap()
    }
}

impl Running {
    pub fn source(source: Box<dyn Source>) -> Self {
        let heard = Recorder::new();
        let run = source.run(TestHost::default().shared(), heard.clone());
        Self { heard, task: JoinSet::from_iter([async { run.await.unwrap() }]) }
    }

    pub fn watch(service: Arc<dyn Service>) -> Self {
        let heard = Recorder::new();
        let link = heard.clone();
        let watch = async move { service.watch(&TestHost::default().shared(), link).await };
        Self { heard, task: JoinSet::from_iter([watch]) }
    }

    pub async fn expect(&self, lines: &[&str]) {
        for line in lines {
            assert_eq!(self.heard.next().await, *line);
        }
    }

    /// Passes over `ready`, since how many first values come before that depends on time.
    pub async fn expect_rows(&self, lines: &[&str]) {
        for wanted in lines {
            let mut line = self.heard.next().await;
            while line == "ready" {
                line = self.heard.next().await;
            }
            assert_eq!(line, *wanted);
        }
    }

    pub async fn expect_problem(&self, words: &str) {
        let line = self.heard.next().await;
        assert!(line.starts_with('!') && line.contains(words), "{line}");
    }
}

pub fn turn() -> Function {
    action("turn", &[("state", Type::Boolean)], &[("done", Type::Boolean)])
}

pub fn function(name: &str, outputs: &[(&str, Type)]) -> Function {
    let mut function = action(name, &[], outputs);
    function.is_action = false;
    function
}

pub fn interface(functions: &[&Function]) -> Interface {
    Interface::new("i", functions.iter().copied().cloned().collect(), Vec::new())
}

pub fn call(function: &Function, inputs: &[Value]) -> Call {
    Call::new(function.clone().into(), inputs.to_vec(), "k")
}

pub async fn ask(
    service: &Arc<dyn Service>,
    function: &Function,
    inputs: &[Value],
) -> Result<Vec<Value>, CallError> {
    let rows = service.call(&TestHost::default().shared(), &call(function, inputs)).await;
    rows.map(|mut rows| rows.remove(0))
}

pub async fn switch(lamp: &Arc<dyn Service>, is_on: bool) -> Result<(), CallError> {
    ask(lamp, &turn(), &[is_on.into()]).await.map(|row| assert_eq!(row, [true.into()]))
}

pub async fn until(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("waited in vain");
}
