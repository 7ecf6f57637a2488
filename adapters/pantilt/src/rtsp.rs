//! Takes one picture from an RTSP stream.
//!
//! `retina` receives a key frame, and the program `ffmpeg` only decodes it. So no URL or password
//! is on a command line, where every user of the machine could read it.

use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use retina::client::{Credentials, Demuxed, InitialTimestampPolicy, PlayOptions};
use retina::client::{Session, SessionOptions, SetupOptions};
use retina::codec::{CodecItem, FrameFormat, ParametersRef, VideoFrame};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use transom_sdk::{CallError, Error, excerpt};
use transom_web::{Login, without_login};
use url::Url;

use crate::h264::Recovery;
use crate::picture::{Failure, is_whole_jpeg};
use crate::web::{CONNECT_TIMEOUT, RTSP_PORT, USER_AGENT};
use crate::{lost, refused, unclear};

/// A stream that runs this far ahead of the clock is replaying what it had stored.
const REPLAY_LEAD: Duration = Duration::from_millis(250);
/// Each decoder of a large picture takes some 100 MB.
static DECODERS: Semaphore = Semaphore::const_new(2);

#[derive(Clone, Copy)]
enum Codec {
    H264,
    H265,
    Jpeg,
}

impl Codec {
    fn named(encoding: &str) -> Option<Self> {
        match encoding {
            "h264" => Some(Self::H264),
            "h265" => Some(Self::H265),
            "jpeg" => Some(Self::Jpeg),
            _ => None,
        }
    }
}

/// An open port is a sign of life.
pub async fn ping(url: &Url, label: &str) -> Result<(), CallError> {
    let address =
        format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(RTSP_PORT));
    let opened = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await;
    let unreachable =
        |why| CallError::Unreachable(Error::new(format!("cannot reach {label}: {why}")));
    opened.unwrap_or_else(|late| Err(late.into())).map(drop).map_err(unreachable)
}

/// The next key frame of the stream, as a JPEG.
pub async fn frame(url: &Url, login: Option<&Login>, label: &str) -> Result<Bytes, Failure> {
    let (codec, mut stream) = play(url, login, label).await?;
    let (mut picker, mut recovery) = (KeyFramePicker::default(), Recovery::default());
    let started = Instant::now();
    let key_frame = loop {
        let frame = match stream.next().await {
            Some(Ok(CodecItem::VideoFrame(frame))) => frame,
            Some(Ok(_)) => continue,
            Some(Err(error)) => return Err(explain(&error, label)),
            None => return Err(Failure::Busy(lost(format!("{label} ended the stream")))),
        };
        let stamp = Duration::try_from_secs_f64(frame.timestamp().elapsed_secs());
        let key_frame = as_key_frame(frame, codec, &stream, &mut recovery);
        if let Some(picked) = picker.offer(key_frame, stamp.unwrap_or_default(), started.elapsed())
        {
            break picked;
        }
    };
    // Cameras serve few streams at once.
    drop(stream);
    Ok(match codec {
        Codec::H264 => decode("h264", &key_frame, label).await?,
        Codec::H265 => decode("hevc", &key_frame, label).await?,
        Codec::Jpeg => key_frame.into(),
    })
}

/// The frame with all that its decoder needs, if that makes a whole picture.
fn as_key_frame(
    frame: VideoFrame,
    codec: Codec,
    stream: &Demuxed,
    recovery: &mut Recovery,
) -> Option<Vec<u8>> {
    if frame.loss() > 0 || frame.is_random_access_point() {
        *recovery = Recovery::default();
    }
    let frames = match codec {
        _ if frame.loss() > 0 => return None,
        Codec::Jpeg => return Some(frame.into_data()),
        _ if frame.is_random_access_point() => return Some(frame.into_data()),
        // `retina` knows only IDR pictures, of which a stream with open groups has just its first.
        Codec::H265 => is_h265_random_access(frame.data()).then(|| frame.data().to_vec())?,
        Codec::H264 => recovery.add(frame.data())?,
    };
    match stream.streams().get(frame.stream_id())?.parameters()? {
        ParametersRef::Video(sets) => Some([sets.extra_data(), frames.as_slice()].concat()),
        _ => None,
    }
}

/// Whether any unit after a start code is of the types BLA, IDR or CRA.
fn is_h265_random_access(frame: &[u8]) -> bool {
    frame.windows(4).any(|it| it[..3] == [0, 0, 1] && (16..=21).contains(&(it[3] >> 1)))
}

/// Plays the first video stream, over TCP, which loses no packets and passes routers.
async fn play(url: &Url, login: Option<&Login>, label: &str) -> Result<(Codec, Demuxed), Failure> {
    let credentials = login
        .map(|it| Credentials { username: it.user.to_string(), password: it.password.to_string() });
    let options = SessionOptions::default().creds(credentials).user_agent(USER_AGENT.into());
    let failed = |error| explain(&error, label);
    let mut session = Session::describe(without_login(url), options).await.map_err(failed)?;
    let codecs = session.streams().iter().map(|stream| Codec::named(stream.encoding_name()));
    let video = codecs.enumerate().find_map(|(index, codec)| Some((index, codec?)));
    let (index, codec) =
        video.ok_or_else(|| refused(format!("{label} has no H.264, H.265 or JPEG video")))?;
    let format = SetupOptions::default().frame_format(FrameFormat::SIMPLE);
    session.setup(index, format).await.map_err(failed)?;
    let options = PlayOptions::default().initial_timestamp(InitialTimestampPolicy::Ignore);
    Ok((codec, session.play(options).await.map_err(failed)?.demuxed().map_err(failed)?))
}

/// The error's own text is left out, since it may quote the URL.
fn explain(error: &retina::Error, label: &str) -> Failure {
    let answered = |status| refused(format!("{label} answered {status} for the stream"));
    match error.status_code() {
        Some(401) => Failure::Unauthorized,
        // "Not enough bandwidth" is how cameras say that they have too many viewers.
        Some(status @ (453 | 500 | 503)) => Failure::Busy(answered(status)),
        Some(status) => Failure::Other(answered(status)),
        None => match error.to_string().strip_prefix("Unable to connect to RTSP server: ") {
            Some(why) => {
                CallError::Unreachable(Error::new(format!("cannot reach {label}: {why}"))).into()
            }
            None => Failure::Busy(lost(format!("the stream of {label} broke off"))),
        },
    }
}

/// Picks a key frame that was exposed after the stream was asked for. It does no I/O.
///
/// To give a viewer a picture at once, some servers first replay all that they have sent since their
/// last key frame, in which the head may still be moving. A replay shows by coming faster than time
/// passes. So a key frame that opens the stream is held until the frames after it prove it live.
#[derive(Default)]
struct KeyFramePicker {
    /// The timestamp of the stream's first frame, and when that arrived.
    first: Option<(Duration, Duration)>,
    held: Option<Vec<u8>>,
}

impl KeyFramePicker {
    /// Takes in a frame, with its data if it is a key frame.
    fn offer(&mut self, key: Option<Vec<u8>>, stamp: Duration, now: Duration) -> Option<Vec<u8>> {
        let (first_stamp, first_arrival) = *self.first.get_or_insert((stamp, now));
        let (played, waited) = (stamp.saturating_sub(first_stamp), now - first_arrival);
        if waited >= REPLAY_LEAD && key.is_some() {
            return key;
        }
        if played > waited + REPLAY_LEAD {
            self.held = None;
        } else if key.is_some() {
            self.held = key;
        }
        self.held.take_if(|_| waited >= REPLAY_LEAD)
    }
}

async fn decode(format: &str, key_frame: &[u8], label: &str) -> Result<Bytes, CallError> {
    let _turn = DECODERS.acquire().await;
    let mut ffmpeg = Command::new("ffmpeg")
        .args(["-loglevel", "error", "-threads", "1", "-f", format, "-i", "pipe:0"])
        .args(["-frames:v", "1", "-pix_fmt", "yuvj420p", "-q:v", "3", "-f", "mjpeg", "pipe:1"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|why| match why.kind() {
            ErrorKind::NotFound => refused(format!("install ffmpeg to take photos from {label}")),
            _ => refused(format!("cannot run ffmpeg: {why}")),
        })?;
    let input = ffmpeg.stdin.take();
    let feed = async move {
        if let Some(mut input) = input {
            // If ffmpeg stops reading, its own words say why.
            _ = input.write_all(key_frame).await;
        }
    };
    let ((), output) = tokio::join!(feed, ffmpeg.wait_with_output());
    let output = output.map_err(|why| refused(format!("cannot run ffmpeg: {why}")))?;
    if output.status.success() && is_whole_jpeg(&output.stdout) {
        return Ok(output.stdout.into());
    }
    let why = excerpt(output.stderr.trim_ascii());
    Err(unclear(format!("ffmpeg cannot decode the stream of {label}: {why}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of the frame that is picked, and when, from a stream of 10 frames a second with
    /// a key frame in every 20. It starts at frame `first`, while frame `live` is being exposed.
    fn pick(first: u8, live: u8) -> Option<(u8, u128)> {
        let mut picker = KeyFramePicker::default();
        (first..100).find_map(|number| {
            let tenths = |count: u8| Duration::from_millis(100) * count.into();
            let (key, now) =
                ((number % 20 == 0).then(|| vec![number]), tenths(number.saturating_sub(live)));
            Some((picker.offer(key, tenths(number - first), now)?[0], now.as_millis()))
        })
    }

    #[test]
    fn a_key_frame_from_before_the_request_is_never_picked() {
        assert_eq!(pick(0, 0), Some((0, 300)), "a camera that starts with a new key frame");
        assert_eq!(pick(5, 5), Some((20, 1500)), "one that is joined in mid-stream");
        assert_eq!(pick(0, 15), Some((20, 500)), "one that replays");
        assert_eq!(pick(0, 30), Some((40, 1000)), "one that replays two key frames");
    }
}
