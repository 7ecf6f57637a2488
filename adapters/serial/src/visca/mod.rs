//! VISCA heads.

pub mod codec;
mod link;

use bytes::Bytes;
use parking_lot::Mutex;
use transom_pantilt::{Aim, Head, Setup, Status, Target, refused};
use transom_sdk::{CallError, Host, Interface, OptionError, Options, async_trait};

use crate::Connect;
use crate::head::{Feedback, FrameOptions, FrameSource, preset_number};
use crate::port::{Endpoint, Tap};
use codec::{BUFFER_FULL, NOT_NOW, Reply, Request, Sockets};
use link::Link;

/// A move that has not ended after this many bytes on the line has lost its completion.
const MOST_HEARD: usize = 16 << 10;

pub fn connect(interface: &Interface, options: &mut Options) -> Result<Connect, OptionError> {
    let scale = Scale {
        per_degree: options.number("steps_per_degree", 1.0..=180.0)?.unwrap_or(14.4),
        zoom: options.integer("zoom_steps", 1..=u16::MAX)?.unwrap_or(0x4000).into(),
    };
    let setup = Setup::new(interface, options, |target| scale.orders(target).map(drop))?;
    let address = options.integer("address", 1..=7)?;
    let header = options.boolean("header")?;
    let (feedback, frames) = (Feedback::new(options)?, FrameOptions::new(options)?);
    Ok(Box::new(move |port| {
        let has_header = header.unwrap_or(matches!(port.endpoint(), Endpoint::Udp(_)));
        let (frames, link) = (frames.beside(&port), Link::new(port, address, has_header));
        setup.camera(Visca { link, scale, feedback, frames, latest: Mutex::default() })
    }))
}

/// The protocol counts steps, whose size is the model's.
#[derive(Clone, Copy)]
struct Scale {
    per_degree: f64,
    /// At the end of the optical zoom.
    zoom: f64,
}

impl Scale {
    fn orders(self, target: &Target) -> Result<Vec<Request>, String> {
        let Target::Aim(aim) = target else {
            return Ok(vec![Request::Recall(preset_number(target, 0..=254)?)]);
        };
        let steps = |degrees: f64| (degrees * self.per_degree).round() as i16;
        let pan = if aim.pan.abs() > 180.0 { aim.pan - 360_f64.copysign(aim.pan) } else { aim.pan };
        let zoom = aim.zoom.map(|zoom| Request::Zoom((zoom * self.zoom).round() as u16));
        Ok([Request::Move { pan: steps(pan), tilt: steps(aim.tilt) }]
            .into_iter()
            .chain(zoom)
            .collect())
    }

    fn degrees(self, nibbles: &[u8]) -> f64 {
        f64::from(codec::number(nibbles).cast_signed()) / self.per_degree
    }
}

struct Visca {
    link: Link,
    scale: Scale,
    feedback: Feedback,
    frames: FrameSource,
    latest: Mutex<Move>,
}

/// Completions come seconds after their commands, between other exchanges on the line.
#[derive(Default)]
struct Move {
    /// Until it has ended.
    tap: Option<Tap>,
    heard: Vec<u8>,
    has_failed: bool,
}

impl Visca {
    /// Gives the code of the first error, if an order meets one.
    async fn order(&self, host: &dyn Host, orders: &[Request]) -> Result<Option<u8>, CallError> {
        *self.latest.lock() = Move::default();
        let tap = self.link.port.listen(host).await?;
        for &order in orders {
            if let Reply::Error { code, .. } = self.link.ask(host, order).await? {
                return Ok(Some(code));
            }
        }
        self.latest.lock().tap = Some(tap);
        Ok(None)
    }

    fn sockets(&self) -> Sockets {
        let Move { tap, heard, has_failed } = &mut *self.latest.lock();
        if let Some(open) = tap {
            let is_followed = open.drain_into(heard) && heard.len() < MOST_HEARD;
            let sockets = Sockets::after(self.link.replies(heard));
            *has_failed = sockets.has_failed;
            tap.take_if(|_| !(sockets.is_busy && is_followed));
        }
        Sockets { is_busy: tap.is_some(), has_failed: *has_failed }
    }

    /// Gives nothing if the camera will not say just now.
    async fn inquire(&self, host: &dyn Host, what: Request) -> Result<Option<Vec<u8>>, CallError> {
        match self.link.ask(host, what).await? {
            Reply::Data(nibbles) => Ok(Some(nibbles)),
            Reply::Error { code: NOT_NOW | BUFFER_FULL, .. } => Ok(None),
            _ => Err(refused(format!("{} does not tell its position: set `feedback`", self.link))),
        }
    }
}

#[async_trait]
impl Head for Visca {
    async fn go(&self, host: &dyn Host, target: &Target) -> Result<(), CallError> {
        self.frames.check()?;
        let orders = self.scale.orders(target).map_err(refused)?;
        if self.feedback == Feedback::None {
            for order in [Request::Clear].into_iter().chain(orders) {
                self.link.tell(host, order).await?;
            }
            return Ok(());
        }
        let mut error = self.order(host, &orders).await?;
        // A move that nobody waits for any more may be in the way.
        if let Some(BUFFER_FULL | NOT_NOW) = error {
            self.link.ask(host, Request::Clear).await?;
            error = self.order(host, &orders).await?;
        }
        let refusal = |code| refused(format!("{} refused: {}", self.link, codec::explain(code)));
        error.map(refusal).map_or(Ok(()), Err)
    }

    async fn status(&self, host: &dyn Host) -> Result<Status, CallError> {
        if self.feedback == Feedback::None {
            return Ok(Status::default());
        }
        let pan_tilt = self.inquire(host, Request::AskPanTilt).await?;
        let zoom = match self.feedback {
            Feedback::All => self.inquire(host, Request::AskZoom).await?,
            _ => None,
        };
        let aim = pan_tilt.as_ref().and_then(|it| it.split_at_checked(4)).map(|(pan, tilt)| Aim {
            pan: self.scale.degrees(pan),
            tilt: self.scale.degrees(tilt),
            zoom: zoom.map(|nibbles| f64::from(codec::number(&nibbles)) / self.scale.zoom),
        });
        let Sockets { is_busy, has_failed } = self.sockets();
        Ok(Status { aim, is_moving: Some(is_busy || aim.is_none()), has_given_up: has_failed })
    }

    async fn frame(&self, host: &dyn Host) -> Result<Bytes, CallError> {
        self.frames.frame(host).await
    }

    async fn check_frame(&self) -> Result<(), CallError> {
        self.frames.check_frame().await
    }

    async fn ping(&self, host: &dyn Host) -> Result<(), CallError> {
        match self.feedback {
            Feedback::None => drop(self.link.port.listen(host).await?),
            _ => drop(self.link.ask(host, Request::AskPower).await?),
        }
        self.frames.ping(host).await
    }

    fn address(&self) -> String {
        self.link.to_string()
    }
}
