//! One unit as a service: inputs are written, and then outputs are read.

use std::sync::Arc;
use std::time::Duration;

use transom_sdk::{Call, CallError, Error, Function, Host, Interface, OptionError, Options};
use transom_sdk::{Service, ServiceLink, Text, Type, Value};

use crate::MOST_MISSES;
use crate::bus::Client;
use crate::map::{self, Block, Mapped};
use crate::point::{Point, Table};

const PROBE_PERIOD: Duration = Duration::from_secs(3);

pub struct Unit {
    client: Client,
    id: u8,
    writes_many: bool,
    routines: Vec<Routine>,
    /// What is read to see whether it is there.
    probe: Point,
}

struct Routine {
    name: Text,
    inputs: Vec<Point>,
    outputs: Vec<Block>,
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
        let routines =
            interface.functions.iter().map(|it| Routine::new(it, client.longest_block, options));
        let routines: Vec<_> = routines.collect::<Result<_, _>>()?;
        let read = routines
            .iter()
            .flat_map(|it| &it.outputs)
            .flat_map(|it| &it.members)
            .map(|it| &it.point);
        let probe = read.chain(routines.iter().flat_map(|it| &it.inputs)).next().cloned();
        Ok(Self {
            probe: probe.ok_or_else(|| {
                OptionError::new("nothing is read from the device or written to it")
            })?,
            id: options.integer("unit", 0..=255)?.unwrap_or(1),
            writes_many: options
                .choice("write", &[("single", false), ("multiple", true)])?
                .unwrap_or(false),
            client,
            routines,
        })
    }
}

impl Routine {
    fn new(function: &Function, longest: u16, options: &mut Options) -> Result<Self, OptionError> {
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
        Ok(Self { name: function.name.clone(), inputs, outputs: Block::plan(outputs, longest) })
    }
}

#[transom_sdk::async_trait]
impl Service for Unit {
    async fn call(&self, _: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let name = &call.function.name;
        let routine = self.routines.iter().find(|routine| routine.name.eq_ignore_ascii_case(name));
        let routine =
            routine.ok_or_else(|| CallError::Refused(Error::new(format!("no `{name}`"))))?;
        let writes = routine
            .inputs
            .iter()
            .zip(&call.inputs)
            .map(|(point, value)| Ok((point, point.write(value)?)));
        let writes: Vec<_> = writes.collect::<Result<_, _>>().map_err(CallError::Refused)?;
        for (done, (point, words)) in writes.iter().enumerate() {
            let written = self.client.write(self.id, point, words, self.writes_many).await;
            written.map_err(|why| after(done, why))?;
        }
        let mut row = vec![Value::Boolean(true); call.function.outputs.len()];
        for block in &routine.outputs {
            let words =
                self.client.read(self.id, block).await.map_err(|why| after(writes.len(), why))?;
            for (position, value) in block.values(&words) {
                row[position] = value.map_err(CallError::Unclear)?;
            }
        }
        Ok(vec![row])
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        self.client.probe(self.id, &self.probe).await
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
