//! Fetches a camera's picture from a URL: a snapshot by HTTP, or a frame of an RTSP stream.

use std::time::Duration;

use bytes::Bytes;
use reqwest::StatusCode;
use transom_sdk::{CallError, OptionError, Options};
use url::Url;

use crate::picture::{Failure, JPEG_START, is_whole_jpeg};
use crate::{Answer, Attempt, BusyRetries, Lockout, Web, busy, refused, rtsp, unclear};

/// Longer than any camera that works takes, even between two key frames.
const FRAME_TIMEOUT: Duration = Duration::from_secs(20);
/// In the option `snapshot`, it stands for the host that the camera is reached at.
const HOST: &str = "{host}";

/// The option `snapshot`.
pub struct SnapshotOption {
    template: String,
    is_secret: bool,
}

impl SnapshotOption {
    /// Reads the option, if it is given.
    pub fn new(options: &mut Options) -> Result<Option<Self>, OptionError> {
        let check = |url: &str| parse(&url.replace(HOST, "host")).map(|_| url.to_owned());
        let template = options.parsed_with("snapshot", check)?;
        Ok(template.map(|template| Self { template, is_secret: options.is_secret("snapshot") }))
    }

    /// The source of pictures for the camera at `host`, or why it has none.
    pub fn at(&self, host: Option<&str>, web: &Web) -> Result<Snapshot, &'static str> {
        let url = parse(&match host {
            Some(host) => self.template.replace(HOST, host),
            None if self.template.contains(HOST) => Err("{host} needs a tcp:// or udp:// port")?,
            None => self.template.clone(),
        })?;
        let web = web.for_camera(&url).hiding(self.is_secret);
        Ok(Snapshot { web, url, lockout: Lockout::default() })
    }
}

fn parse(text: &str) -> Result<Url, &'static str> {
    let is_usable = |url: &Url| url.has_host() && ["http", "https", "rtsp"].contains(&url.scheme());
    Url::parse(text).ok().filter(is_usable).ok_or("expected an http://, https:// or rtsp:// URL")
}

/// The source of pictures that the option `snapshot` names.
pub struct Snapshot {
    web: Web,
    url: Url,
    lockout: Lockout,
}

impl Snapshot {
    /// A new picture.
    pub async fn frame(&self) -> Result<Bytes, CallError> {
        fetch_frame(&self.web, &self.url, &mut self.lockout.attempt().await?).await
    }

    /// Asks for a sign of life, with no login.
    pub async fn ping(&self) -> Result<(), CallError> {
        match self.url.scheme() {
            "rtsp" => rtsp::ping(&self.url, &self.web.label(&self.url)).await,
            _ => self.web.ping(&self.url).await,
        }
    }
}

/// A new picture from `url`, as a whole JPEG. A busy camera is asked again.
pub async fn fetch_frame(
    web: &Web,
    url: &Url,
    attempt: &mut Attempt<'_>,
) -> Result<Bytes, CallError> {
    let (label, mut retries) = (web.label(url), BusyRetries::default());
    loop {
        let request = async {
            match url.scheme() {
                "rtsp" => rtsp::frame(url, web.login(), &label).await,
                _ => snapshot(web, url, &label).await,
            }
        };
        match web.within(FRAME_TIMEOUT, url, request).await {
            Ok(frame) => return Ok(frame),
            Err(Failure::Busy(_)) if retries.wait().await => {}
            Err(Failure::Busy(error) | Failure::Other(error)) => return Err(error),
            Err(Failure::Unauthorized) => {
                return Err(attempt.refused(refused(format!(
                    "{label} refused the login for a picture (401): check `user` and `password`"
                ))));
            }
        }
    }
}

async fn snapshot(web: &Web, url: &Url, label: &str) -> Result<Bytes, Failure> {
    // A camera that is short of connections or encoders hangs up.
    let get = async |url: &Url| match web.get(url).await {
        Err(error @ CallError::Lost(_)) => Err(Failure::Busy(error)),
        outcome => Ok(outcome?),
    };
    let mut answer = get(url).await?;
    if let Some(moved) = redirection(&answer, url) {
        answer = get(&moved).await?;
    }
    let (status, is_busy) = (answer.status, answer.is_busy());
    let why = || format!("{label} answered {status} for the snapshot");
    match status {
        StatusCode::UNAUTHORIZED => Err(Failure::Unauthorized),
        _ if is_busy => Err(Failure::Busy(busy(why()))),
        StatusCode::INTERNAL_SERVER_ERROR => Err(Failure::Busy(refused(why()))),
        _ if !status.is_success() => Err(Failure::Other(refused(why()))),
        _ if is_whole_jpeg(&answer.body) => Ok(answer.body),
        _ => {
            let why = unclear(format!("the snapshot of {label} is no whole JPEG"));
            let is_cut_short = answer.body.is_empty() || answer.body.starts_with(JPEG_START);
            Err(if is_cut_short { Failure::Busy(why) } else { Failure::Other(why) })
        }
    }
}

/// Where a redirect leads, if the login may follow: to the same host, and no less encrypted.
fn redirection(answer: &Answer, from: &Url) -> Option<Url> {
    let to = from.join(answer.header("location")?).ok()?;
    let is_safe = to.host() == from.host() && [from.scheme(), "https"].contains(&to.scheme());
    (answer.status.is_redirection() && is_safe).then_some(to)
}
