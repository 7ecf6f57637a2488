//! Pelco-D heads.

pub mod codec;

use std::time::Duration;

use bytes::Bytes;
use transom_pantilt::{Aim, Head, Setup, Status, Target, refused};
use transom_sdk::{CallError, Host, Interface, OptionError, Options, async_trait};

use crate::Connect;
use crate::head::{Feedback, FrameOptions, FrameSource, preset_number};
use crate::port::{Port, TRIES, Wiring, silence};
use codec::{Axis, FRAME, PAN, TILT, ZOOM};

/// The gap leaves room for the short reply that some heads give to an order.
pub const WIRING: Wiring = Wiring::at(2400).with_gap(Duration::from_millis(30));

pub fn connect(interface: &Interface, options: &mut Options) -> Result<Connect, OptionError> {
    let model = Model {
        address: options.integer("address", 1..=255)?.unwrap_or(1),
        zoom_steps: options.integer("zoom_steps", 1..=u16::MAX)?.unwrap_or(u16::MAX).into(),
        feedback: Feedback::new(options)?,
    };
    let setup = Setup::new(interface, options, |target| model.orders(target).map(drop))?;
    let frames = FrameOptions::new(options)?;
    Ok(Box::new(move |port| setup.camera(Pelco { frames: frames.beside(&port), port, model })))
}

#[derive(Clone, Copy)]
struct Model {
    address: u8,
    zoom_steps: f64,
    feedback: Feedback,
}

impl Model {
    fn orders(self, target: &Target) -> Result<Vec<[u8; FRAME]>, String> {
        let Target::Aim(aim) = target else {
            return Ok(vec![codec::recall(self.address, preset_number(target, 1..=255)?)]);
        };
        // On the wire, tilt grows downward.
        let angles = [(PAN, codec::hundredths(aim.pan)), (TILT, codec::hundredths(-aim.tilt))];
        let zoom = aim.zoom.map(|zoom| (ZOOM, (zoom * self.zoom_steps).round() as u16));
        Ok(angles.into_iter().chain(zoom).map(|(axis, to)| axis.set(self.address, to)).collect())
    }
}

struct Pelco {
    port: Port,
    model: Model,
    frames: FrameSource,
}

impl Pelco {
    async fn ask(&self, host: &dyn Host, axis: Axis) -> Result<u16, CallError> {
        let address = self.model.address;
        for _ in 0..TRIES {
            let mut turn = self.port.turn(host).await?;
            let find = |heard: &[u8]| axis.find(heard, address);
            if let Some(value) = turn.ask(&axis.ask(address), FRAME, find).await? {
                return Ok(value);
            }
        }
        Err(silence(self.address()))
    }
}

#[async_trait]
impl Head for Pelco {
    async fn go(&self, host: &dyn Host, target: &Target) -> Result<(), CallError> {
        self.frames.check()?;
        let orders = self.model.orders(target).map_err(refused)?;
        let mut turn = self.port.turn(host).await?;
        // Nothing tells of an order that noise destroyed, and a second copy changes nothing.
        for order in orders.iter().chain(&orders) {
            turn.tell(order).await?;
        }
        Ok(())
    }

    async fn status(&self, host: &dyn Host) -> Result<Status, CallError> {
        if self.model.feedback == Feedback::None {
            return Ok(Status::default());
        }
        let aim = Aim {
            pan: codec::degrees(self.ask(host, PAN).await?),
            tilt: -codec::degrees(self.ask(host, TILT).await?),
            zoom: match self.model.feedback {
                Feedback::All => {
                    Some(f64::from(self.ask(host, ZOOM).await?) / self.model.zoom_steps)
                }
                _ => None,
            },
        };
        Ok(Status { aim: Some(aim), ..Status::default() })
    }

    async fn frame(&self, host: &dyn Host) -> Result<Bytes, CallError> {
        self.frames.frame(host).await
    }

    async fn check_frame(&self) -> Result<(), CallError> {
        self.frames.check_frame().await
    }

    async fn ping(&self, host: &dyn Host) -> Result<(), CallError> {
        match self.model.feedback {
            Feedback::None => drop(self.port.listen(host).await?),
            _ => _ = self.ask(host, PAN).await?,
        }
        self.frames.ping(host).await
    }

    fn address(&self) -> String {
        format!("{} #{}", self.port, self.model.address)
    }

    fn is_endless(&self) -> bool {
        true
    }
}
