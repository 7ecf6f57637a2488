//! One unit as a service: inputs are written, and then outputs are read.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use transom_sdk::{Call, CallError, Error, Function, Host, Interface, OptionError, Options};
use transom_sdk::{Service, ServiceLink, Text, Type, Value};

use crate::MOST_MISSES;
use crate::bus::{Client, Failure, FailureKind};
use crate::map::{self, Cell, Map, Mapped, Missing, Plan};
use crate::point::{Point, Span, Table};

const PROBE_PERIOD: Duration = Duration::from_secs(3);

pub struct Unit {
    client: Arc<Client>,
    id: u8,
    writes_many: bool,
    routines: Vec<Routine>,
    /// What is read to see whether it is there.
    probe: Point,
}

struct Routine {
    name: Text,
    inputs: Vec<Point>,
    outputs: Arc<Map>,
    plan: Arc<Mutex<Plan>>,
}

impl Unit {
    pub fn new(
        client: Client,
        interface: &Interface,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        if let Some(event) = interface.events.first() {
            let why = "a Modbus device reports nothing unasked; poll it with CREATE STREAM";
            return Err(OptionError::new(format!("event `{}`: {why}", event.name)));
        }
        let routines = interface.functions.iter().map(|it| Routine::new(it, options));
        let routines: Vec<_> = routines.collect::<Result<_, _>>()?;
        let read = routines.iter().flat_map(|it| it.outputs.points());
        let probe = read.chain(routines.iter().flat_map(|it| &it.inputs)).next().cloned();
        Ok(Self {
            probe: probe.ok_or_else(|| {
                OptionError::new("nothing is read from the device or written to it")
            })?,
            id: options.integer("unit", 0..=255)?.unwrap_or(1),
            writes_many: options
                .choice("write", &[("single", false), ("multiple", true)])?
                .unwrap_or(false),
            client: client.into(),
            routines,
        })
    }

    /// The registers that give `point` this value, at its present scale factor if it has one.
    async fn encode(&self, point: &Point, value: &Value) -> Result<Vec<u16>, CallError> {
        let factor = match point.factor_span() {
            Some(span) => self.read_factor(span).await?,
            None => None,
        };
        let lacking = || Error::new(format!("{point} has no scale factor"));
        let words = point.scaled_by(factor).and_then(|it| it.ok_or_else(lacking)?.write(value));
        words.map_err(CallError::Refused)
    }

    /// The reading goes on if the call times out, since finding the requests that a unit answers
    /// can take longer than a function has.
    async fn read_outputs(&self, routine: &Routine) -> Result<Vec<Cell>, Failure> {
        let (client, id, outputs) = (self.client.clone(), self.id, routine.outputs.clone());
        let mut plan = routine.plan.clone().lock_owned().await;
        let reading = tokio::spawn(async move { outputs.read(&client, id, &mut plan).await });
        reading.await.unwrap_or_else(|why| Err(Failure::new(FailureKind::Faulty, why)))
    }

    /// Nothing has been written yet, so whatever goes wrong, the call has failed.
    async fn read_factor(&self, span: Span) -> Result<Option<u16>, CallError> {
        let mut outcome = self.client.read(self.id, span).await;
        if outcome.as_ref().is_err_and(|it| it.kind == FailureKind::Silent) {
            outcome = self.client.read(self.id, span).await;
        }
        outcome.map(|words| words.first().copied()).map_err(|Failure { kind, why }| match kind {
            FailureKind::Silent | FailureKind::Unreachable => CallError::Unreachable(why),
            _ => CallError::Refused(why),
        })
    }
}

impl Routine {
    fn new(function: &Function, options: &mut Options) -> Result<Self, OptionError> {
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for input in &function.inputs {
            if !function.is_action {
                let why = "an input is written to the device, so only an ACTION can have one";
                return Err(OptionError::new(format!("`{}`: {why}", function.name)));
            }
            let mapped = Mapped::new(&input.name, input.ty, 0, options)?;
            let point = mapped.ok_or_else(|| map::unmapped(&input.name, options))?.point;
            if matches!(point.table, Table::Discrete | Table::Input) {
                let why = "only a coil or a holding register can be written";
                return Err(OptionError::invalid(&map::key(&input.name), why));
            }
            inputs.push(point);
        }
        for (position, output) in function.outputs.iter().enumerate() {
            match Mapped::new(&output.name, output.ty, position, options)? {
                Some(mapped) => outputs.push(mapped),
                None if output.ty == Type::Boolean && !inputs.is_empty() => {}
                None => return Err(map::unmapped(&output.name, options)),
            }
        }
        let outputs = Map::new(outputs, options)?.into();
        Ok(Self { name: function.name.clone(), inputs, outputs, plan: Arc::default() })
    }
}

#[transom_sdk::async_trait]
impl Service for Unit {
    async fn call(&self, _: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let name = &call.function.name;
        let routine = self.routines.iter().find(|routine| routine.name.eq_ignore_ascii_case(name));
        let routine =
            routine.ok_or_else(|| CallError::Refused(Error::new(format!("no `{name}`"))))?;
        let mut writes = Vec::new();
        for (point, value) in routine.inputs.iter().zip(&call.inputs) {
            writes.push((point, self.encode(point, value).await?));
        }
        for (done, (point, words)) in writes.iter().enumerate() {
            let written = self.client.write(self.id, point, words, self.writes_many).await;
            written.map_err(|failure| after(done, failure.into()))?;
        }
        let cells = self.read_outputs(routine).await;
        let mut row = vec![Value::Boolean(true); call.function.outputs.len()];
        for (position, value) in cells.map_err(|failure| after(writes.len(), failure.into()))? {
            row[position] = value.map_err(|missing| match missing {
                Missing::Unread(failure) => after(writes.len(), failure.into()),
                Missing::Unreadable(why) => CallError::Unclear(why),
            })?;
        }
        Ok(vec![row])
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        self.client.probe(self.id, &self.probe).await.map_err(|failure| failure.why)
    }

    async fn watch(&self, host: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        let mut misses = 0_u32;
        loop {
            match self.ping(host).await {
                Ok(()) if std::mem::take(&mut misses) >= MOST_MISSES => link.presence(true).await,
                Ok(()) => {}
                Err(why) => {
                    misses = misses.saturating_add(1);
                    if misses == MOST_MISSES {
                        link.presence(false).await;
                        link.report(why).await;
                    }
                }
            }
            let is_in_doubt = (1..MOST_MISSES).contains(&misses);
            tokio::time::sleep(if is_in_doubt { PROBE_PERIOD / 6 } else { PROBE_PERIOD }).await;
        }
    }

    fn address(&self) -> String {
        format!("unit {} on {}", self.id, self.client.label)
    }
}

/// Once anything has been written, a failure no longer means that nothing was done.
fn after(writes: usize, error: CallError) -> CallError {
    match error {
        CallError::Refused(why) | CallError::Unreachable(why) if writes > 0 => {
            CallError::Unclear(why)
        }
        other => other,
    }
}
