//! One request at a time on each line, and what its answer means.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_modbus::client::Client as _;
use tokio_modbus::slave::SlaveContext;
use tokio_modbus::{ExceptionCode, Request, Response, Slave};
use transom_sdk::{CallError, Error, OptionError, Options};

use crate::line::{Line, Link};
use crate::pacing::{CONNECT_DELAYS, Pacing, WarmUp};
use crate::point::{Point, Span, Table};

const LONGEST_FRAME: u32 = 256;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// The waits after which a busy unit is asked again. Together they fit in a function's timeout.
const BUSY_WAITS_MILLIS: [u64; 4] = [50, 100, 200, 400];

/// The lines in use, by their labels.
#[derive(Default)]
pub struct Buses(parking_lot::Mutex<HashMap<String, Weak<Mutex<Bus>>>>);

#[derive(Default)]
struct Bus {
    /// It is taken out during a request, so one that fails or is abandoned closes it.
    connection: Option<Connection>,
    /// The units that left a request unanswered, and until when they may yet answer it.
    overdue: HashMap<u8, Instant>,
    last_answer: Option<Instant>,
    pacing: HashMap<u8, Pacing>,
    warm_up: WarmUp,
}

struct Connection {
    line: Line,
    link: Link,
    /// When the first request may go.
    ready_at: Instant,
}

/// Why a request came to nothing.
#[derive(Debug, Clone)]
pub struct Failure {
    pub kind: FailureKind,
    pub why: Error,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// The request did not reach the unit.
    Unreachable,
    /// No answer came, or none that fits.
    Silent,
    /// The unit lacks the function.
    Unsupported,
    /// The unit will not take these addresses, or this value.
    Rejected,
    Busy,
    /// The unit tried, and did not finish.
    Faulty,
}

impl From<Failure> for CallError {
    fn from(Failure { kind, why }: Failure) -> Self {
        use FailureKind::{Busy, Faulty, Rejected, Silent, Unreachable, Unsupported};
        match kind {
            Unreachable => Self::Unreachable(why),
            Silent => Self::Lost(why),
            Unsupported | Rejected | Busy => Self::Refused(why),
            Faulty => Self::Unclear(why),
        }
    }
}

/// A statement's use of a line.
pub struct Client {
    bus: Arc<Mutex<Bus>>,
    line: Line,
    pub label: String,
    reply_timeout: Duration,
    /// The options that take the place of what is learnt.
    pause: Option<Duration>,
    connect_delay: Option<Duration>,
}

impl Client {
    pub fn new(buses: &Buses, options: &mut Options) -> Result<Self, OptionError> {
        let line = Line::new(options)?;
        let mut buses = buses.0.lock();
        let bus = buses.get(&line.label()).and_then(Weak::upgrade).unwrap_or_default();
        buses.retain(|_, bus| bus.strong_count() > 0);
        buses.insert(line.label(), Arc::downgrade(&bus));
        let is_secret = options.is_secret("url") || options.is_secret("port");
        let mut wait = |name| Ok(options.duration(name)?.map(|wait| wait.min(LONGEST_WAIT)));
        Ok(Self {
            bus,
            label: if is_secret { "its line".to_owned() } else { line.label() },
            line,
            reply_timeout: wait("reply_timeout")?.unwrap_or(Duration::from_secs(1)),
            pause: wait("pause")?,
            connect_delay: wait("connect_delay")?,
        })
    }

    /// The registers of `span`, or its bits as 0 and 1.
    pub async fn read(&self, unit: u8, span: Span) -> Result<Vec<u16>, Failure> {
        let (start, count) = (span.first, span.count() as u16);
        let request = match span.table {
            Table::Coil => Request::ReadCoils(start, count),
            Table::Discrete => Request::ReadDiscreteInputs(start, count),
            Table::Input => Request::ReadInputRegisters(start, count),
            Table::Holding => Request::ReadHoldingRegisters(start, count),
        };
        let about = format!("reading {count} from {} {start}", span.table);
        let words = |response| match response {
            Response::ReadCoils(bits) | Response::ReadDiscreteInputs(bits) => {
                Some(bits.get(..usize::from(count))?.iter().map(|&bit| bit.into()).collect())
            }
            Response::ReadInputRegisters(words) | Response::ReadHoldingRegisters(words) => {
                (words.len() == usize::from(count)).then_some(words)
            }
            _ => None,
        };
        self.request(unit, request, &about, words).await
    }

    /// Whether the unit answers at all. A refusal will do.
    pub async fn probe(&self, unit: u8, point: &Point) -> Result<(), Failure> {
        use FailureKind::{Silent, Unreachable};
        // Bounded, since the answers of other units on the line start the waits afresh.
        let mut retries = 1..CONNECT_DELAYS.len();
        loop {
            match self.read(unit, point.value_span()).await {
                Err(Failure { kind: Silent, .. })
                    if retries.next().is_some() && self.was_hasty().await => {}
                Err(failure) if matches!(failure.kind, Silent | Unreachable) => {
                    return Err(failure);
                }
                _ => return Ok(()),
            }
        }
    }

    /// Whether a silence may only mean that a new connection was used too soon.
    async fn was_hasty(&self) -> bool {
        self.connect_delay.is_none() && self.bus.lock().await.warm_up.was_hasty()
    }

    /// Many devices have only the functions that write several at once. `as_many` says so
    /// beforehand, for one that does not say it when asked.
    pub async fn write(
        &self,
        unit: u8,
        point: &Point,
        words: &[u16],
        as_many: bool,
    ) -> Result<(), Failure> {
        let write = async |as_many| {
            let (request, echo) = write_request(point, words, as_many);
            let about = format!("writing {point}");
            self.request(unit, request, &about, |answer| (answer == echo).then_some(())).await
        };
        let has_other_way = !as_many && words.len() == 1 && point.bit.is_none();
        match write(as_many).await {
            Err(Failure { kind: FailureKind::Unsupported, .. }) if has_other_way => {
                write(true).await
            }
            outcome => outcome,
        }
    }

    /// A busy unit has done nothing, so it is asked again.
    async fn request<T>(
        &self,
        unit: u8,
        request: Request<'static>,
        about: &str,
        check: impl Fn(Response) -> Option<T>,
    ) -> Result<T, Failure> {
        let mut waits = BUSY_WAITS_MILLIS.into_iter().map(Duration::from_millis);
        loop {
            let outcome = self.exchange(unit, &request, &check).await;
            match (outcome, waits.next()) {
                (Err(Failure { kind: FailureKind::Busy, .. }), Some(wait)) => sleep(wait).await,
                (Err(Failure { kind, why }), _) => {
                    let why = Error::new(format!("unit {unit} on {}, {about}: {why}", self.label));
                    return Err(Failure { kind, why });
                }
                (Ok(answer), _) => return Ok(answer),
            }
        }
    }

    async fn exchange<T>(
        &self,
        unit: u8,
        request: &Request<'static>,
        check: impl Fn(Response) -> Option<T>,
    ) -> Result<T, Failure> {
        let bus = &mut *self.turn(unit).await;
        let mut connection = self.prepare(bus, unit, request).await?;
        let quiet = bus.last_answer.map_or(Duration::MAX, |at| at.elapsed());
        let reply_timeout = self.reply_timeout + self.line.time_for(LONGEST_FRAME);
        if self.line.is_rtu() {
            bus.overdue.insert(unit, Instant::now() + 2 * reply_timeout);
        }
        let context = &mut connection.link.context;
        context.set_slave(Slave(unit));
        let answer = match timeout(reply_timeout, context.call(request.clone())).await {
            Ok(Ok(Ok(response))) => {
                check(response).map(Ok).ok_or("its answer does not fit the request")
            }
            Ok(Ok(Err(exception))) => Ok(Err(meaning(exception))),
            Ok(Err(_)) => Err("the link broke, or the answer was not Modbus"),
            Err(_) => Err("it did not answer"),
        };
        if answer.is_ok() {
            bus.overdue.remove(&unit);
            bus.warm_up.answered();
            (bus.connection, bus.last_answer) = (Some(connection), Some(Instant::now()));
        }
        let outcome = answer.unwrap_or_else(|why| Err(Failure::new(FailureKind::Silent, why)));
        let pacing = bus.pacing.entry(unit).or_default();
        match outcome {
            Err(Failure { kind: FailureKind::Silent, .. }) => pacing.unanswered(request, quiet),
            _ => pacing.answered(request, quiet),
        }
        outcome
    }

    /// Connects if need be, and waits until the unit can hear `request`.
    async fn prepare(
        &self,
        bus: &mut Bus,
        unit: u8,
        request: &Request<'static>,
    ) -> Result<Connection, Failure> {
        let is_write = request.function_code().value() > 4;
        let learnt = bus.pacing.entry(unit).or_default().pause_before(request, is_write);
        // Silence is also what ends the frame before.
        let pause = self.pause.unwrap_or(learnt).max(self.line.time_for(4));
        let quiet_at = bus.last_answer.map(|at| at + pause);
        let ready_at = bus.connection.as_ref().map(|connection| connection.ready_at);
        wait_until(quiet_at.max(ready_at)).await;
        if let Some(kept) =
            bus.connection.take().filter(|it| it.line == self.line && it.link.is_sound())
        {
            return Ok(kept);
        }
        let unreachable = |why| Failure::new(FailureKind::Unreachable, why);
        let link = self.line.open().await.map_err(unreachable)?;
        let learnt = match (self.line.is_network(), is_write) {
            (true, true) => bus.warm_up.connected_to_write(),
            (true, false) => bus.warm_up.connected(),
            (false, _) => Duration::ZERO,
        };
        let ready_at = Instant::now() + self.connect_delay.unwrap_or(learnt);
        // A call that is abandoned during the wait leaves the connection to the next.
        bus.connection = Some(Connection { line: self.line.clone(), link, ready_at });
        wait_until(Some(ready_at)).await;
        bus.connection.take().ok_or_else(|| unreachable(Error::new("the connection is gone")))
    }

    /// Waits for the line, and until no late answer of the unit could pass for its next one.
    async fn turn(&self, unit: u8) -> MutexGuard<'_, Bus> {
        loop {
            let mut bus = self.bus.lock().await;
            match bus.overdue.get(&unit).copied() {
                None => return bus,
                Some(time) if time <= Instant::now() => {
                    // What it said meanwhile goes with the link.
                    bus.overdue.remove(&unit);
                    bus.connection = None;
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

impl Failure {
    pub fn new(kind: FailureKind, why: impl Display) -> Self {
        Self { kind, why: Error::new(why) }
    }
}

/// A timer would add up to a millisecond to every request, even for a time that has passed.
async fn wait_until(time: Option<Instant>) {
    if let Some(time) = time.filter(|time| *time > Instant::now()) {
        sleep_until(time).await;
    }
}

/// The request, and the answer that it must get.
fn write_request(point: &Point, words: &[u16], as_many: bool) -> (Request<'static>, Response) {
    let (at, is_set) = (point.address, words != [0]);
    match (point.table, point.bit, words) {
        (Table::Coil, ..) if as_many => (
            Request::WriteMultipleCoils(at, vec![is_set].into()),
            Response::WriteMultipleCoils(at, 1),
        ),
        (Table::Coil, ..) => {
            (Request::WriteSingleCoil(at, is_set), Response::WriteSingleCoil(at, is_set))
        }
        (_, Some(bit), _) => {
            let (keep, set) = (!(1 << bit), u16::from(is_set) << bit);
            (Request::MaskWriteRegister(at, keep, set), Response::MaskWriteRegister(at, keep, set))
        }
        (_, None, &[word]) if !as_many => {
            (Request::WriteSingleRegister(at, word), Response::WriteSingleRegister(at, word))
        }
        _ => (
            Request::WriteMultipleRegisters(at, words.to_vec().into()),
            Response::WriteMultipleRegisters(at, point.format.length),
        ),
    }
}

fn meaning(exception: ExceptionCode) -> Failure {
    let code = u8::from(exception);
    let (kind, words) = match code {
        1 => (FailureKind::Unsupported, "it lacks that function"),
        2 => (FailureKind::Rejected, "it has no such address"),
        3 => (FailureKind::Rejected, "it refused the value or the count"),
        6 | 7 => (FailureKind::Busy, "it is busy"),
        10 => (FailureKind::Unreachable, "the gateway has no way to it"),
        11 => (FailureKind::Silent, "it did not answer the gateway"),
        5 => (FailureKind::Faulty, "it is still working on it"),
        _ => (FailureKind::Faulty, "it failed"),
    };
    Failure::new(kind, format!("{words} (exception {code})"))
}
