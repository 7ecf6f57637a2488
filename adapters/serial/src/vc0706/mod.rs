//! The VC0706 JPEG camera, on its own or as the source of frames for a head.

pub mod codec;

use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;
use transom_pantilt::{Head, Status, Target, refused, unclear};
use transom_sdk::{CallError, Host, OptionError, Options, async_trait};

use crate::port::{Port, TRIES, Wiring, silence};
use codec::{Reply, Request};

pub const WIRING: Wiring = Wiring::at(38_400);

/// Small, so that others on the line get their turn and a damaged piece is soon read again.
const PIECE: u32 = 1024;
/// More than the module's memory.
const LARGEST_PICTURE: u32 = 512 << 10;
/// Time for a new frame to be exposed, in a dim room too.
const EXPOSURE: Duration = Duration::from_millis(150);
/// A reset takes as long as this many bytes do: 2.5 s at the usual rate.
const START_UP_BYTES: usize = 8000;
const FIXED: &str = "a VC0706 cannot move: list its places by name alone";

pub fn check(target: &Target) -> Result<(), String> {
    if *target == Target::Here { Ok(()) } else { Err(FIXED.into()) }
}

#[derive(Debug, Clone, Copy)]
pub struct Model {
    unit: u8,
    resume: u8,
    size: Option<u8>,
}

impl Model {
    /// Reads the options whose names start with `prefix`.
    pub fn new(options: &mut Options, prefix: &str) -> Result<Self, OptionError> {
        let sizes = [("640x480", 0x00), ("320x240", 0x11), ("160x120", 0x22)];
        Ok(Self {
            unit: options.integer(&format!("{prefix}address"), 0..=255)?.unwrap_or(0),
            resume: options.integer(&format!("{prefix}resume"), 2..=3)?.unwrap_or(3),
            size: options.choice(&format!("{prefix}size"), &sizes)?,
        })
    }

    pub fn on(self, port: Port) -> Vc0706 {
        Vc0706 { port, model: self }
    }
}

pub struct Vc0706 {
    port: Port,
    model: Model,
}

impl Vc0706 {
    pub async fn greet(&self, host: &dyn Host) -> Result<(), CallError> {
        self.ask(host, Request::Version).await.map(drop)
    }

    pub async fn capture(&self, host: &dyn Host) -> Result<Bytes, CallError> {
        // A module has one frame, however many statements name it.
        let _errand = self.port.errand().await;
        self.set_size(host).await?;
        // A capture that was cut short has left its frame frozen.
        self.ask(host, Request::Resume(self.model.resume)).await?;
        sleep(EXPOSURE).await;
        self.ask(host, Request::Freeze).await?;
        let length = self.ask(host, Request::Length).await?.try_into().map(u32::from_be_bytes);
        let length = length.ok().filter(|length| (1..=LARGEST_PICTURE).contains(length));
        let length = length.ok_or_else(|| unclear("the camera gave an impossible length"))?;

        let mut picture = Vec::new();
        for offset in (0..length).step_by(PIECE as usize) {
            let count = PIECE.min(length - offset).next_multiple_of(4);
            picture.extend(self.ask(host, Request::Read { offset, count }).await?);
        }
        picture.truncate(length as usize);
        // The picture is whole whatever becomes of this, which lets the exposure follow the light.
        _ = self.ask(host, Request::Resume(self.model.resume)).await;
        Ok(picture.into())
    }

    async fn set_size(&self, host: &dyn Host) -> Result<(), CallError> {
        let Some(size) = self.model.size else { return Ok(()) };
        if self.ask(host, Request::AskSize).await? != [size] {
            self.ask(host, Request::SetSize(size)).await?;
            let (reset, mut turn) =
                (Request::Reset.encode(self.model.unit), self.port.turn(host).await?);
            turn.ask(&reset, START_UP_BYTES, |heard| codec::has_started(heard).then_some(()))
                .await?;
        }
        Ok(())
    }

    async fn ask(&self, host: &dyn Host, request: Request) -> Result<Vec<u8>, CallError> {
        for attempt in 0..TRIES {
            // A reply does not say which piece it is, so a late one must be out of the way first.
            let is_in_doubt = attempt > 0 && request != Request::Version;
            if is_in_doubt && self.ask_once(host, Request::Version).await?.is_none() {
                continue;
            }
            match self.ask_once(host, request).await? {
                Some(Reply::Data(data)) => return Ok(data),
                Some(Reply::Refusal(status)) => {
                    return Err(refused(format!(
                        "{} refused, with status {status}",
                        self.address()
                    )));
                }
                Some(Reply::Damaged) | None => {}
            }
        }
        Err(silence(self.address()))
    }

    async fn ask_once(
        &self,
        host: &dyn Host,
        request: Request,
    ) -> Result<Option<Reply>, CallError> {
        let (unit, mut turn) = (self.model.unit, self.port.turn(host).await?);
        let find = |heard: &[u8]| request.find_reply(heard, unit);
        turn.ask(&request.encode(unit), request.longest_reply(), find).await
    }
}

#[async_trait]
impl Head for Vc0706 {
    async fn go(&self, _: &dyn Host, _: &Target) -> Result<(), CallError> {
        Err(refused("a VC0706 cannot move"))
    }

    async fn status(&self, _: &dyn Host) -> Result<Status, CallError> {
        Ok(Status::FIXED)
    }

    async fn frame(&self, host: &dyn Host) -> Result<Bytes, CallError> {
        self.capture(host).await
    }

    async fn ping(&self, host: &dyn Host) -> Result<(), CallError> {
        self.greet(host).await
    }

    fn address(&self) -> String {
        format!("{} #{}", self.port, self.model.unit)
    }
}
