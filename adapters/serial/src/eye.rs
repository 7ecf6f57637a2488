//! What VISCA and Pelco-D heads have in common: their pictures come from somewhere else.

use bytes::Bytes;
use transom_pantilt::{Target, Web, refused};
use transom_sdk::{CallError, Host, OptionError, Options};
use transom_web::parse_url;
use url::Url;

use crate::port::Port;
use crate::vc0706::{self, Vc0706};

/// In a snapshot's URL, it stands for the host that the head is reached at.
const HOST: &str = "{host}";

/// Where frames come from, as the options `snapshot` or `vc0706.port` say.
pub enum EyeSetup {
    None,
    Snapshot(String, Web),
    Vc0706(vc0706::Model, Port),
}

impl EyeSetup {
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        options.also_known(&["snapshot", "vc0706.port"]);
        match (options.has("snapshot"), options.has("vc0706.port")) {
            (true, true) => {
                Err(OptionError::invalid("snapshot", "give either this or vc0706.port, not both"))
            }
            (true, false) => {
                let check = |url: &str| parse_url(&url.replace(HOST, "host")).map(|_| url.into());
                let url = options.required_with("snapshot", "http://camera/snapshot.jpg", check)?;
                Ok(Self::Snapshot(url, Web::new(options, "snapshot")?))
            }
            (false, true) => {
                let wiring = vc0706::WIRING.adjusted(options, "vc0706.")?;
                let port = wiring.declared(options, "vc0706.port")?;
                Ok(Self::Vc0706(vc0706::Model::new(options, "vc0706.")?, port))
            }
            (false, false) => Ok(Self::None),
        }
    }

    /// The eye of the head on `port`.
    pub fn beside(&self, port: &Port) -> Eye {
        match self {
            Self::None => Eye::Blind("it has neither of the options snapshot and vc0706.port"),
            Self::Snapshot(url, web) => {
                let url = match port.endpoint().host() {
                    Some(host) => parse_url(&url.replace(HOST, host)),
                    None if url.contains(HOST) => {
                        return Eye::Blind("{host} needs a tcp:// or udp:// port");
                    }
                    None => parse_url(url),
                };
                let blind =
                    Eye::Blind("its snapshot option does not make an http:// or https:// URL");
                url.map_or(blind, |url| Eye::Snapshot(web.for_camera(&url).into(), url))
            }
            Self::Vc0706(model, port) => Eye::Vc0706(model.on(port.clone())),
        }
    }
}

pub enum Eye {
    Blind(&'static str),
    Snapshot(Box<Web>, Url),
    Vc0706(Vc0706),
}

impl Eye {
    /// Refuses a photo that could not be taken, before the head is moved for it.
    pub fn check(&self) -> Result<(), CallError> {
        if let Self::Blind(why) = self { Err(blind(why)) } else { Ok(()) }
    }

    pub async fn frame(&self, host: &dyn Host) -> Result<Bytes, CallError> {
        match self {
            Self::Blind(why) => Err(blind(why)),
            Self::Snapshot(web, url) => web.snapshot(url).await,
            Self::Vc0706(camera) => camera.capture(host).await,
        }
    }

    pub async fn ping(&self, host: &dyn Host) -> Result<(), CallError> {
        match self {
            Self::Blind(_) => Ok(()),
            Self::Snapshot(web, url) => web.ping(url).await,
            Self::Vc0706(camera) => camera.greet(host).await,
        }
    }
}

fn blind(why: &str) -> CallError {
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
