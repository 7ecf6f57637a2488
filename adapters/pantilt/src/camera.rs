//! A [`Head`] as a service.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use transom_sdk::{Blob, Call, CallError, Error, Host, Interface, OptionError, Options};
use transom_sdk::{Service, ServiceLink, Text, Value, async_trait, excerpt};

use crate::member::Member;
use crate::picture::is_whole_jpeg;
use crate::presence::Monitor;
use crate::settling::{Progress, Settling, Timing, Tracker};
use crate::view::is_same_view;
use crate::{Aim, Head, Target, places, refused};

const SPEED: f64 = 60.0;
const SETTLE: Duration = Duration::from_millis(500);
/// The pause between two looks at a moving head.
const POLL: Duration = Duration::from_millis(100);
const IGNORES_PRESETS: &str = "the picture stays the same, so the head ignores this preset; \
                               if it does obey, add feedback = 'none'";

/// The options that every camera has: `places`, `speed` and `settle`.
#[derive(Debug, Clone)]
pub struct Setup {
    places: Option<Arc<[(Text, Target)]>>,
    timing: Timing,
    takes_photos: bool,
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
        let members: Vec<_> =
            interface.functions.iter().map(Member::of).collect::<Result<_, _>>()?;
        Ok(Self {
            places: options.parsed_with("places", |it| places::parse(it, check))?.map(Into::into),
            timing: Timing {
                speed: options.number("speed", 0.1..=10_000.0)?.unwrap_or(SPEED),
                settle: options.duration("settle")?.unwrap_or(SETTLE),
            },
            takes_photos: members.iter().any(|it| matches!(it, Member::TakePhoto | Member::Shoot)),
        })
    }

    /// The service for one camera. Its watch checks the camera, but leaves pings to others.
    pub fn camera(&self, head: impl Head) -> Arc<dyn Service> {
        let tracker = Mutex::new(Tracker::new(self.timing, head.is_trusted()));
        let (turn, pictures, time_for_a_frame, call_failed) = Default::default();
        let setup = self.clone();
        Arc::new(Camera { head, setup, turn, tracker, pictures, time_for_a_frame, call_failed })
    }
}

struct Camera<H> {
    head: H,
    setup: Setup,
    /// Held from the order to the frame, whatever `concurrency` says. It holds the time of an order
    /// whose move nobody saw to its end.
    turn: tokio::sync::Mutex<Option<Instant>>,
    tracker: Mutex<Tracker>,
    pictures: Mutex<Pictures>,
    time_for_a_frame: Mutex<Duration>,
    call_failed: Notify,
}

/// What frames have shown of a head whose own reports do not confirm its moves.
#[derive(Default)]
struct Pictures {
    has_obeyed: bool,
    /// The latest photo, and where it was taken.
    latest: Option<(Target, Bytes)>,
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

    async fn told_aim(&self, target: &Target) -> Result<Option<Aim>, CallError> {
        let Target::Preset(preset) = target else { return Ok(None) };
        self.head.preset_aim(preset).await
    }

    async fn cost(&self, host: &dyn Host, target: &Target) -> Result<Duration, CallError> {
        let (told, status) = (self.told_aim(target).await?, self.head.status(host).await?);
        let moving = self.tracker.lock().estimate(status, target, told, self.head.is_endless());
        Ok(moving + self.setup.timing.settle + *self.time_for_a_frame.lock())
    }

    async fn photograph(&self, host: &dyn Host, target: &Target) -> Result<Value, CallError> {
        let mut turn = self.turn.lock().await;
        let mut settled = self.move_to(host, target, &mut turn).await?;
        // A joystick cut the move short, or the preset was stored anew. A second order tells which.
        if self.tracker.lock().learn(&settled) {
            settled = self.move_to(host, target, &mut turn).await?;
            self.tracker.lock().learn(&settled);
        }
        let began = Instant::now();
        let frame = self.head.frame(host).await?;
        if settled.is_disturbed(self.head.status(host).await?) {
            return Err(refused("something else moved the head while the photo was taken"));
        }
        if !is_whole_jpeg(&frame) {
            return Err(refused(format!("the frame of {} bytes is no whole JPEG", frame.len())));
        }
        *self.time_for_a_frame.lock() = began.elapsed();
        if !self.head.is_trusted() && *target != Target::Here {
            self.check_view_is_new(&settled, target, &frame).await?;
        }
        Ok(Blob::new(frame).into())
    }

    /// Refuses the frame of an unconfirmed move if it shows the latest photo's other place.
    async fn check_view_is_new(
        &self,
        settled: &Settling<'_>,
        target: &Target,
        frame: &Bytes,
    ) -> Result<(), CallError> {
        let latest = self.pictures.lock().latest.clone();
        if let Some((_, earlier)) = latest.filter(|(place, _)| is_other_preset(place, target))
            && settled.is_unconfirmed()
            && is_same_view(&earlier, frame).await == Some(true)
        {
            return Err(refused(IGNORES_PRESETS));
        }
        let mut pictures = self.pictures.lock();
        pictures.has_obeyed |= settled.has_shown_move();
        pictures.latest = Some((target.clone(), frame.clone()));
        Ok(())
    }

    /// Checks by its frames that a head has left the view `before` for `target`.
    ///
    /// If the view is the same, the head was there already or ignores its presets. A short way
    /// towards another place, and back, tells which.
    async fn check_obeys(
        &self,
        host: &dyn Host,
        target: &Target,
        before: &Bytes,
    ) -> Result<(), CallError> {
        let mut is_same = is_same_view(before, &self.head.frame(host).await?).await;
        if is_same == Some(true)
            && let Some(other) = self.other_preset(target).await?
        {
            let (left, time_to_leave) = (Instant::now(), self.setup.timing.time_to_leave());
            self.head.go(host, &other).await?;
            sleep(time_to_leave).await;
            let away = self.head.frame(host).await;
            self.head.go(host, target).await?;
            let way_back = left.elapsed() + time_to_leave;
            is_same = is_same_view(before, &away?).await;
            if is_same == Some(true) {
                return Err(refused(IGNORES_PRESETS));
            }
            sleep(way_back).await;
            if is_same_view(before, &self.head.frame(host).await?).await == Some(false) {
                return Err(refused("the head ignores this preset, though it obeys another"));
            }
        }
        self.pictures.lock().has_obeyed |= is_same == Some(false);
        Ok(())
    }

    async fn other_preset(&self, target: &Target) -> Result<Option<Target>, CallError> {
        let places = match &self.setup.places {
            Some(given) => given.to_vec(),
            None => self.head.places().await?,
        };
        Ok(places.into_iter().map(|(_, place)| place).find(|it| is_other_preset(it, target)))
    }

    /// Sends the head off, and waits until it has settled.
    async fn move_to<'a>(
        &self,
        host: &dyn Host,
        target: &'a Target,
        unfinished: &mut Option<Instant>,
    ) -> Result<Settling<'a>, CallError> {
        let (told, before) = (self.told_aim(target).await?, self.head.status(host).await?);
        let mut settling = self.tracker.lock().follow(target, before, told);
        let has_obeyed = self.head.is_trusted() || self.pictures.lock().has_obeyed;
        let mut first_view = match !has_obeyed && settling.is_unconfirmed() {
            true => Some(self.head.frame(host).await?),
            false => None,
        };
        let earlier = *unfinished;
        if *target != Target::Here {
            *unfinished = Some(Instant::now());
            self.head.go(host, target).await.inspect_err(|why| {
                if matches!(why, CallError::Refused(_) | CallError::Unreachable(_)) {
                    *unfinished = earlier;
                }
            })?;
        }
        let may_be_under_way =
            || earlier.is_some_and(|ordered| ordered.elapsed() < self.setup.timing.longest_move());
        let ordered = Instant::now();
        loop {
            first_view.take_if(|_| !settling.is_unconfirmed());
            let has_left = ordered.elapsed() >= self.setup.timing.time_to_leave();
            if let Some(view) = first_view.take_if(|_| has_left) {
                self.check_obeys(host, target, &view).await?;
            }
            let asked = ordered.elapsed();
            let status = self.head.status(host).await?;
            match settling.observe(status, asked..ordered.elapsed()) {
                Progress::Settled if first_view.is_some() => sleep(POLL).await,
                Progress::Settled if settling.would_show_motion() || !may_be_under_way() => break,
                Progress::Settled | Progress::Unsettled => sleep(POLL).await,
                Progress::Stuck(why) => return Err(refused(why)),
            }
        }
        *unfinished = None;
        Ok(settling)
    }

    async fn position(&self, host: &dyn Host) -> Result<Vec<Value>, CallError> {
        let aim = self.head.status(host).await?.aim;
        let aim = aim.ok_or_else(|| refused("the camera does not tell its position"))?;
        let round = |value: f64, parts: f64| Value::from((value * parts).round() / parts);
        let zoom = aim.zoom.map_or(Value::Null, |zoom| round(zoom, 1000.0));
        Ok(vec![round(aim.pan, 100.0), round(aim.tilt, 100.0), zoom])
    }

    async fn answer(&self, host: &dyn Host, call: &Call) -> Result<Vec<Value>, CallError> {
        Ok(match (Member::of(&call.function).map_err(refused)?, &call.inputs[..]) {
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
        })
    }
}

#[async_trait]
impl<H: Head> Service for Camera<H> {
    async fn call(&self, host: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let mut failure = NotifyOnDrop(Some(&self.call_failed));
        let mut row = self.answer(host.as_ref(), call).await.map_err(as_failed)?;
        failure.0.take();
        row.truncate(call.function.outputs.len());
        Ok(vec![row])
    }

    async fn ping(&self, host: &Arc<dyn Host>) -> Result<(), Error> {
        self.head.ping(host.as_ref()).await.map_err(Error::new)
    }

    async fn watch(&self, host: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        let Self { head, setup: Setup { takes_photos, .. }, call_failed, .. } = self;
        let (host, link, takes_photos) = (host.as_ref(), link.as_ref(), *takes_photos);
        Monitor { head, host, link, takes_photos, call_failed }.run().await;
    }

    fn address(&self) -> String {
        self.head.address()
    }
}

fn is_other_preset(place: &Target, target: &Target) -> bool {
    matches!(place, Target::Preset(_)) && place != target
}

/// A photo exists only as a call's answer. With no answer there surely is none, and another camera
/// may take over.
fn as_failed(error: CallError) -> CallError {
    match error {
        CallError::Lost(why) => CallError::Unreachable(why),
        CallError::Unclear(why) => CallError::Refused(why),
        failed => failed,
    }
}

/// Tells of a call that fails, or that the gateway drops at its timeout.
struct NotifyOnDrop<'a>(Option<&'a Notify>);

impl Drop for NotifyOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|notify| notify.notify_one());
    }
}
