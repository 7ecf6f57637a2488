//! One request at a time on each line, and what its answer means.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_modbus::client::Client as _;
use tokio_modbus::slave::SlaveContext;
use tokio_modbus::{ExceptionCode, Request, Response, Slave};
use transom_sdk::{CallError, Error, OptionError, Options};

use crate::line::{Line, Link};
use crate::map::Block;
use crate::point::{Point, Table};

const LONGEST_FRAME: u32 = 256;

/// The lines in use, by their labels.
#[derive(Default)]
pub struct Buses(parking_lot::Mutex<HashMap<String, Weak<Mutex<Bus>>>>);

#[derive(Default)]
struct Bus {
    /// It is taken out during a request, so one that fails or is abandoned closes it.
    link: Option<(Line, Link)>,
    /// The units that left a request unanswered, and until when they may yet answer it.
    overdue: HashMap<u8, Instant>,
}

/// A statement's use of a line.
pub struct Client {
    bus: Arc<Mutex<Bus>>,
    line: Line,
    pub label: String,
    patience: Duration,
    pub longest_block: u16,
}

impl Client {
    pub fn new(buses: &Buses, options: &mut Options) -> Result<Self, OptionError> {
        let line = Line::new(options)?;
        let mut buses = buses.0.lock();
        let bus = buses.get(&line.label()).and_then(Weak::upgrade).unwrap_or_default();
        buses.retain(|_, bus| bus.strong_count() > 0);
        buses.insert(line.label(), Arc::downgrade(&bus));
        let is_secret = options.is_secret("url") || options.is_secret("port");
        let patience = options.duration("reply_timeout")?.unwrap_or(Duration::from_secs(1));
        Ok(Self {
            bus,
            label: if is_secret { "its line".to_owned() } else { line.label() },
            line,
            patience: patience.min(Duration::from_secs(60)),
            longest_block: options.integer("block", 1..=125)?.unwrap_or(125),
        })
    }

    /// A block's registers, or its bits as 0 and 1.
    pub async fn read(&self, unit: u8, block: &Block) -> Result<Vec<u16>, CallError> {
        self.read_span(unit, block.table, block.start, block.count).await
    }

    /// Whether the unit answers at all. A refusal will do.
    pub async fn probe(&self, unit: u8, point: &Point) -> Result<(), Error> {
        match self.read_span(unit, point.table, point.address, point.format.length).await {
            Ok(_) | Err(CallError::Refused(_) | CallError::Unclear(_)) => Ok(()),
            Err(why) => Err(Error::new(why)),
        }
    }

    async fn read_span(
        &self,
        unit: u8,
        table: Table,
        start: u16,
        count: u16,
    ) -> Result<Vec<u16>, CallError> {
        let request = match table {
            Table::Coil => Request::ReadCoils(start, count),
            Table::Discrete => Request::ReadDiscreteInputs(start, count),
            Table::Input => Request::ReadInputRegisters(start, count),
            Table::Holding => Request::ReadHoldingRegisters(start, count),
        };
        let about = format!("reading {count} from {table} {start}");
        self.exchange(unit, request, &about, |response| match response {
            Response::ReadCoils(bits) | Response::ReadDiscreteInputs(bits) => {
                Some(bits.get(..usize::from(count))?.iter().map(|&bit| bit.into()).collect())
            }
            Response::ReadInputRegisters(words) | Response::ReadHoldingRegisters(words) => {
                (words.len() == usize::from(count)).then_some(words)
            }
            _ => None,
        })
        .await
    }

    /// `as_many` is for a device that has only the functions that write several at once.
    pub async fn write(
        &self,
        unit: u8,
        point: &Point,
        words: &[u16],
        as_many: bool,
    ) -> Result<(), CallError> {
        let (at, bits) = (point.address, [words != [0]]);
        let (request, echo) = match (point.table, point.bit, words) {
            (Table::Coil, ..) if as_many => (
                Request::WriteMultipleCoils(at, (&bits).into()),
                Response::WriteMultipleCoils(at, 1),
            ),
            (Table::Coil, ..) => {
                (Request::WriteSingleCoil(at, bits[0]), Response::WriteSingleCoil(at, bits[0]))
            }
            (_, Some(bit), _) => {
                let (keep, set) = (!(1 << bit), u16::from(bits[0]) << bit);
                (
                    Request::MaskWriteRegister(at, keep, set),
                    Response::MaskWriteRegister(at, keep, set),
                )
            }
            (_, None, &[word]) if !as_many => {
                (Request::WriteSingleRegister(at, word), Response::WriteSingleRegister(at, word))
            }
            _ => (
                Request::WriteMultipleRegisters(at, words.into()),
                Response::WriteMultipleRegisters(at, point.format.length),
            ),
        };
        self.exchange(unit, request, &format!("writing {point}"), |it| (it == echo).then_some(()))
            .await
    }

    async fn exchange<T>(
        &self,
        unit: u8,
        request: Request<'_>,
        about: &str,
        check: impl FnOnce(Response) -> Option<T>,
    ) -> Result<T, CallError> {
        let fault = |why: &dyn std::fmt::Display| {
            Error::new(format!("unit {unit} on {}, {about}: {why}", self.label))
        };
        let mut bus = self.turn(unit).await;
        let kept = bus.link.take().filter(|(line, link)| *line == self.line && link.is_sound());
        let mut link = match kept {
            Some((_, link)) => link,
            None => self.line.open().await.map_err(|why| CallError::Unreachable(fault(&why)))?,
        };
        if !self.line.time_for(1).is_zero() {
            // The silence that ends the frame before.
            sleep(self.line.time_for(4)).await;
        }
        let patience = self.patience + self.line.time_for(LONGEST_FRAME);
        if self.line.is_rtu() {
            bus.overdue.insert(unit, Instant::now() + 2 * patience);
        }
        link.context.set_slave(Slave(unit));
        let answer = match timeout(patience, link.context.call(request)).await {
            Ok(Ok(Ok(response))) => Ok(check(response)
                .ok_or_else(|| CallError::Lost(fault(&"its answer does not fit the request")))?),
            Ok(Ok(Err(exception))) => Err(exception),
            Ok(Err(_)) => {
                return Err(CallError::Lost(fault(
                    &"the link broke, or the answer was not Modbus",
                )));
            }
            Err(_) => return Err(CallError::Lost(fault(&"it did not answer"))),
        };
        bus.overdue.remove(&unit);
        bus.link = Some((self.line.clone(), link));
        answer.map_err(|exception| {
            let (outcome, words) = meaning(exception);
            outcome(fault(&format_args!("{words} (exception {})", u8::from(exception))))
        })
    }

    /// Waits for the line, and until no late answer of the unit could pass for its next one.
    async fn turn(&self, unit: u8) -> MutexGuard<'_, Bus> {
        loop {
            let mut bus = self.bus.lock().await;
            match bus.overdue.get(&unit).copied() {
                None => return bus,
                Some(time) if time <= Instant::now() => {
                    // What it said meanwhile goes with the link.
                    bus.link = None;
                    return bus;
                }
                Some(time) => {
                    drop(bus);
                    sleep_until(time).await;
                }
            }
        }
    }
}

fn meaning(exception: ExceptionCode) -> (fn(Error) -> CallError, &'static str) {
    match u8::from(exception) {
        1 => (CallError::Refused, "it lacks that function"),
        2 => (CallError::Refused, "it has no such address"),
        3 => (CallError::Refused, "it refused the value or the count"),
        6 | 7 => (CallError::Refused, "it is busy"),
        10 => (CallError::Unreachable, "the gateway has no way to it"),
        11 => (CallError::Lost, "it did not answer the gateway"),
        5 => (CallError::Unclear, "it is still working on it"),
        _ => (CallError::Unclear, "it failed"),
    }
}
