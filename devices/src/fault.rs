//! The switch that makes a simulated device misbehave.

use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::extract::{self, Request};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio::sync::watch;

use crate::Error;

/// How late a slow device answers.
const SLOWNESS: Duration = Duration::from_secs(2);
/// How long a device is away when it reboots.
const BOOT_TIME: Duration = Duration::from_millis(300);

/// What is wrong with a device.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Nothing.
    #[default]
    None,
    /// It answers two seconds late, or as soon as the fault ends.
    Slow,
    /// It takes requests, and neither answers nor reports.
    Hung,
    /// It sends noise in place of what it has to say.
    Garbage,
    /// It has no power: its connections close, and it forgets them.
    Off,
}

impl FromStr for Fault {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self, Error> {
        match word {
            "none" => Ok(Self::None),
            "slow" => Ok(Self::Slow),
            "hung" => Ok(Self::Hung),
            "garbage" => Ok(Self::Garbage),
            "off" => Ok(Self::Off),
            _ => Err(Error(format!("there is no fault `{word}`"))),
        }
    }
}

/// Switches a device's faults while it runs. Clones switch the same device.
#[derive(Debug, Clone, Default)]
pub struct Faults(watch::Sender<State>);

#[derive(Debug, Clone, Copy, Default)]
struct State {
    fault: Fault,
    /// Counted, so that the shortest cut is not missed.
    power_cuts: u64,
}

/// What a device does with something that it has to say.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Manner {
    Honest,
    Silent,
    Noise(Vec<u8>),
}

impl Faults {
    /// Gives the device this fault, in place of any other.
    pub fn set(&self, fault: Fault) {
        self.0.send_modify(|state| {
            state.power_cuts += u64::from(fault == Fault::Off);
            state.fault = fault;
        });
    }

    /// The fault that the device has now.
    pub fn current(&self) -> Fault {
        self.0.borrow().fault
    }

    /// Cuts the device's power for a moment. It comes back with no fault.
    pub async fn reboot(&self) {
        self.set(Fault::Off);
        tokio::time::sleep(BOOT_TIME).await;
        self.set(Fault::None);
    }

    /// Asked before each answer or report. A slow device waits here.
    pub(crate) async fn manner(&self) -> Manner {
        let mut state = self.0.subscribe();
        _ = tokio::time::timeout(SLOWNESS, state.wait_for(|it| it.fault != Fault::Slow)).await;
        match self.current() {
            Fault::None | Fault::Slow => Manner::Honest,
            Fault::Hung | Fault::Off => Manner::Silent,
            Fault::Garbage => Manner::Noise(noise()),
        }
    }

    /// `message` as it goes out on the wire, if anything does.
    pub(crate) async fn distort(&self, message: Vec<u8>) -> Option<Vec<u8>> {
        match self.manner().await {
            Manner::Honest => Some(message),
            Manner::Silent => None,
            Manner::Noise(noise) => Some(noise),
        }
    }

    /// Waits for power, and runs `firmware` until it ends or the power is cut.
    pub(crate) async fn while_powered<T>(&self, firmware: impl Future<Output = T>) -> Option<T> {
        let mut state = self.0.subscribe();
        let cuts = state.wait_for(|it| it.fault != Fault::Off).await.ok()?.power_cuts;
        let cut = async { _ = state.wait_for(|it| it.power_cuts != cuts).await };
        tokio::select! {
            () = cut => None,
            ended = firmware => Some(ended),
        }
    }
}

fn noise() -> Vec<u8> {
    static SEED: AtomicU64 = AtomicU64::new(0);
    let mut random = fastrand::Rng::with_seed(SEED.fetch_add(1, Ordering::Relaxed));
    (0..random.usize(8..64)).map(|_| random.u8(..)).collect()
}

/// Middleware that gives a web server these faults.
pub async fn misbehave(faults: extract::State<Faults>, request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    match faults.manner().await {
        Manner::Honest => response,
        Manner::Noise(noise) => noise.into_response(),
        Manner::Silent => std::future::pending().await,
    }
}

#[cfg(feature = "conformance")]
#[transom_sdk::async_trait]
impl transom_sdk::conformance::Device for Faults {
    async fn behave(&self, how: transom_sdk::conformance::Behaviour) {
        use transom_sdk::conformance::Behaviour;
        self.set(match how {
            Behaviour::Well => Fault::None,
            Behaviour::Slow => Fault::Slow,
            Behaviour::Hung => Fault::Hung,
            Behaviour::Garbage => Fault::Garbage,
            Behaviour::Off => Fault::Off,
        });
    }
}
