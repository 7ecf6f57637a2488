//! A [`Head`] as a service.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use transom_sdk::{Blob, Call, CallError, Error, Host, Interface, OptionError, Options};
use transom_sdk::{Service, Text, Value, async_trait, excerpt};

use crate::member::Member;
use crate::settling::{Progress, START_UP, Settling};
use crate::{Aim, Head, Target, places, refused, unclear};

const SPEED: f64 = 60.0;
const SETTLE: Duration = Duration::from_millis(500);
/// The pause between two looks at a moving head.
const POLL: Duration = Duration::from_millis(100);
/// The turn to a preset that has yet to be visited, in degrees.
const TYPICAL_TURN: f64 = 90.0;

/// The options that every camera has: `places`, `speed` and `settle`.
#[derive(Debug, Clone)]
pub struct Setup {
    places: Option<Arc<[(Text, Target)]>>,
    /// In degrees a second.
    speed: f64,
    settle: Duration,
}

impl Setup {
    /// Reads the options, and checks that a camera can implement `interface`.
    ///
    /// `check` refuses a place that this kind of head cannot be sent to.
    pub fn new(
        interface: &Interface,
        options: &mut Options,
        check: impl Fn(&Target) -> Result<(), String>,
    ) -> Result<Self, OptionError> {
        interface.functions.iter().try_for_each(|function| Member::of(function).map(drop))?;
        Ok(Self {
            places: options.parsed_with("places", |it| places::parse(it, check))?.map(Into::into),
            speed: options.number("speed", 0.1..=10_000.0)?.unwrap_or(SPEED),
            settle: options.duration("settle")?.unwrap_or(SETTLE),
        })
    }

    /// The service for one camera. It leaves presence to whoever pings it.
    pub fn camera(&self, head: impl Head) -> Arc<dyn Service> {
        let (turn, memory) = Default::default();
        Arc::new(Camera { head, setup: self.clone(), turn, memory })
    }

    fn time_to_turn(&self, degrees: f64) -> Duration {
        Duration::try_from_secs_f64(degrees / self.speed).unwrap_or_default()
    }
}

struct Camera<H> {
    head: H,
    setup: Setup,
    /// Held from the order to the frame, whatever `concurrency` says.
    turn: tokio::sync::Mutex<()>,
    memory: Mutex<Memory>,
}

/// What earlier photos taught. It serves only to estimate costs.
#[derive(Default)]
struct Memory {
    presets: HashMap<Text, Aim>,
    time_for_a_frame: Duration,
}

impl<H: Head> Camera<H> {
    async fn find(&self, place: &Value) -> Result<Option<Target>, CallError> {
        let Some(name) = place.as_text() else { return Ok(None) };
        Ok(match &self.setup.places {
            Some(given) => places::find(given, name).cloned(),
            None => places::find(&self.head.places().await?, name).cloned(),
        })
    }

    async fn target(&self, place: &Value) -> Result<Target, CallError> {
        let why = || format!("`{}` is not among the camera's places", excerpt(place.to_string()));
        self.find(place).await?.ok_or_else(|| refused(why()))
    }

    async fn cost(&self, host: &dyn Host, target: &Target) -> Result<Duration, CallError> {
        let status = self.head.status(host).await?;
        let memory = self.memory.lock();
        let turn = |from: Aim, to: Aim| match self.head.is_endless() {
            true => from.degrees_from(to),
            false => (from.pan - to.pan).abs().max((from.tilt - to.tilt).abs()),
        };
        let time = |degrees| self.setup.time_to_turn(degrees);
        let moving = match (target, status.aim) {
            (Target::Here, _) => Duration::ZERO,
            (_, None) if status.is_moving.is_none() => time(360.0),
            (_, None) => time(TYPICAL_TURN).max(START_UP),
            (Target::Aim(to), Some(from)) => time(turn(from, *to)),
            (Target::Preset(preset), Some(from)) => {
                let known = memory.presets.get(preset);
                time(known.map_or(TYPICAL_TURN, |to| turn(from, *to))).max(START_UP)
            }
        };
        Ok(moving + self.setup.settle + memory.time_for_a_frame)
    }

    async fn photograph(&self, host: &dyn Host, target: &Target) -> Result<Value, CallError> {
        let _turn = self.turn.lock().await;
        if *target == Target::Here {
            return self.settle_and_shoot(host, target).await;
        }
        self.head.go(host, target).await?;
        self.settle_and_shoot(host, target).await.map_err(|error| match error {
            CallError::Unreachable(why) => CallError::Lost(why),
            other => other,
        })
    }

    async fn settle_and_shoot(&self, host: &dyn Host, target: &Target) -> Result<Value, CallError> {
        let ordered = Instant::now();
        let mut settling = Settling::new(target, self.setup.settle, self.setup.time_to_turn(360.0));
        loop {
            let asked = ordered.elapsed();
            let status = self.head.status(host).await?;
            match settling.observe(status, asked..ordered.elapsed()) {
                Progress::Unsettled => sleep(POLL).await,
                Progress::Settled => break,
                Progress::Stuck(why) => return Err(refused(why)),
            }
        }

        let settled = Instant::now();
        let frame = self.head.frame(host).await?;
        let status = self.head.status(host).await?;
        if settling.is_disturbed(status) {
            return Err(refused("something else moved the head while the photo was taken"));
        }
        if !is_whole_jpeg(&frame) {
            return Err(unclear(format!("the frame of {} bytes is no whole JPEG", frame.len())));
        }
        let mut memory = self.memory.lock();
        memory.time_for_a_frame = settled.elapsed();
        if let (Target::Preset(preset), Some(aim)) = (target, status.aim) {
            memory.presets.insert(preset.clone(), aim);
        }
        Ok(Blob::new(frame).into())
    }

    async fn position(&self, host: &dyn Host) -> Result<Vec<Value>, CallError> {
        let aim = self.head.status(host).await?.aim;
        let aim = aim.ok_or_else(|| refused("the camera does not tell its position"))?;
        let round = |value: f64, parts: f64| Value::from((value * parts).round() / parts);
        let zoom = aim.zoom.map_or(Value::Null, |zoom| round(zoom, 1000.0));
        Ok(vec![round(aim.pan, 100.0), round(aim.tilt, 100.0), zoom])
    }
}

#[async_trait]
impl<H: Head> Service for Camera<H> {
    async fn call(&self, host: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let host = host.as_ref();
        let mut row = match (Member::of(&call.function).map_err(refused)?, &call.inputs[..]) {
            (Member::CheckCoverage, [place]) => vec![self.find(place).await?.is_some().into()],
            (Member::CheckCost, [place]) => {
                let cost = self.cost(host, &self.target(place).await?).await?;
                vec![(cost.as_millis() as f64 / 1000.0).into()]
            }
            (Member::TakePhoto, []) => vec![self.photograph(host, &Target::Here).await?],
            (Member::TakePhoto, [place]) => {
                vec![self.photograph(host, &self.target(place).await?).await?]
            }
            (Member::Position, []) => self.position(host).await?,
            (Member::Shoot, [pan, tilt, zoom @ ..]) => {
                let angles = pan.as_f64().zip(tilt.as_f64());
                let (pan, tilt) = angles.ok_or_else(|| refused("pan and tilt cannot be NULL"))?;
                let aim = Aim::checked(pan, tilt, zoom.first().and_then(Value::as_f64));
                vec![self.photograph(host, &Target::Aim(aim.map_err(refused)?)).await?]
            }
            _ => return Err(refused("the inputs do not match the function")),
        };
        row.truncate(call.function.outputs.len());
        Ok(vec![row])
    }

    async fn ping(&self, host: &Arc<dyn Host>) -> Result<(), Error> {
        self.head.ping(host.as_ref()).await.map_err(Error::new)
    }

    fn address(&self) -> String {
        self.head.address()
    }
}

/// Cameras pad their pictures, so the end marker need only be near the end.
fn is_whole_jpeg(frame: &[u8]) -> bool {
    let length = frame.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    frame.starts_with(&[0xFF, 0xD8, 0xFF])
        && frame[..length].windows(2).rev().take(1024).any(|pair| pair == [0xFF, 0xD9])
}
