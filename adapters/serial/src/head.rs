//! What VISCA and Pelco-D heads have in common: their pictures come from somewhere else.

use bytes::Bytes;
use transom_pantilt::{Snapshot, SnapshotOption, Target, Web, refused};
use transom_sdk::{CallError, Host, OptionError, Options};

use crate::port::Port;
use crate::vc0706::{self, Vc0706};

/// Where frames come from, as the options `snapshot` or `vc0706.port` say.
pub enum FrameOptions {
    None,
    Snapshot(SnapshotOption, Web),
    Vc0706(vc0706::Model, Port),
}

impl FrameOptions {
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        options.also_known(&["snapshot", "vc0706.port"]);
        match (SnapshotOption::new(options)?, options.has("vc0706.port")) {
            (Some(_), true) => {
                Err(OptionError::invalid("snapshot", "give either this or vc0706.port, not both"))
            }
            (Some(url), false) => Ok(Self::Snapshot(url, Web::new(options, "snapshot")?)),
            (None, true) => {
                let wiring = vc0706::WIRING.adjusted(options, "vc0706.")?;
                let port = wiring.declared(options, "vc0706.port")?;
                Ok(Self::Vc0706(vc0706::Model::new(options, "vc0706.")?, port))
            }
            (None, false) => Ok(Self::None),
        }
    }

    /// The source of frames for the head on `port`.
    pub fn beside(&self, port: &Port) -> FrameSource {
        match self {
            Self::None => {
                FrameSource::Missing("it has neither of the options snapshot and vc0706.port")
            }
            Self::Snapshot(url, web) => url
                .at(port.endpoint().host(), web)
                .map_or_else(FrameSource::Missing, |it| FrameSource::Snapshot(it.into())),
            Self::Vc0706(model, port) => FrameSource::Vc0706(model.on(port.clone())),
        }
    }
}

pub enum FrameSource {
    Missing(&'static str),
    Snapshot(Box<Snapshot>),
    Vc0706(Vc0706),
}

impl FrameSource {
    /// Refuses a photo that could not be taken, before the head is moved for it.
    pub fn check(&self) -> Result<(), CallError> {
        if let Self::Missing(why) = self { Err(no_source(why)) } else { Ok(()) }
    }

    pub async fn frame(&self, host: &dyn Host) -> Result<Bytes, CallError> {
        match self {
            Self::Missing(why) => Err(no_source(why)),
            Self::Snapshot(source) => source.frame().await,
            Self::Vc0706(camera) => camera.capture(host).await,
        }
    }

    /// A VC0706 takes seconds for a frame, and its ping shows as much.
    pub async fn check_frame(&self) -> Result<(), CallError> {
        match self {
            Self::Snapshot(source) => source.frame().await.map(drop),
            Self::Missing(_) | Self::Vc0706(_) => Ok(()),
        }
    }

    pub async fn ping(&self, host: &dyn Host) -> Result<(), CallError> {
        match self {
            Self::Missing(_) => Ok(()),
            Self::Snapshot(source) => source.ping().await,
            Self::Vc0706(camera) => camera.greet(host).await,
        }
    }
}

fn no_source(why: &str) -> CallError {
    refused(format!("the head can take no photo: {why}"))
}

/// What a head answers when asked: the option `feedback`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Feedback {
    All,
    PanTilt,
    None,
}

impl Feedback {
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        let choices = [("all", Self::All), ("pan-tilt", Self::PanTilt), ("none", Self::None)];
        Ok(options.choice("feedback", &choices)?.unwrap_or(Self::All))
    }
}

/// The number of a preset, for a protocol whose numbers are in `range`.
pub fn preset_number(target: &Target, range: std::ops::RangeInclusive<u8>) -> Result<u8, String> {
    let Target::Preset(preset) = target else {
        return Err("say where it is, as in `hall: preset 1` or `hall: pan 35 tilt -10`".into());
    };
    let number = preset.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("a preset is a number from {} to {}", range.start(), range.end()))
}
