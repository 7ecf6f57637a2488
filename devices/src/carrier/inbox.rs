//! What becomes of a message once the carrier has accepted it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Response, Url};
use tokio::sync::Notify;

use super::CarrierQuirk;

const MAX_MESSAGES: usize = 1000;
const MAX_BYTES: usize = 64_000_000;
/// The most messages whose media are being fetched.
const MAX_QUEUED: usize = 256;
/// The most media in one message, in bytes.
const MAX_MEDIA: usize = 5_000_000;

// Twilio's codes for a message that was accepted and then failed.
const FETCH_FAILED: u32 = 11200;
const MEDIA_TOO_LARGE: u32 = 11751;
const BAD_CONTENT_TYPE: u32 = 12300;
pub const FILTERED: u32 = 30007;

/// In bytes a second.
const SLOW_UPLINK: f64 = 22_500.0;

/// A message that reached its phone.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Its place in the order of delivery, from 1.
    pub number: u64,
    /// The id that its sender was given.
    pub sid: String,
    /// The sender.
    pub from: String,
    /// The phone's number.
    pub to: String,
    /// Its text.
    pub body: String,
    /// Its pictures.
    pub media: Vec<Media>,
}

impl Message {
    pub(super) fn blank() -> Self {
        let (sid, from, to, body, media) = Default::default();
        Self { number: 0, sid, from, to, body, media }
    }
}

/// A picture of a message.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Media {
    /// Its `Content-Type`.
    pub content_type: String,
    /// Its bytes.
    pub content: Vec<u8>,
}

/// A message as it was handed in.
#[derive(Clone)]
pub struct Submission {
    pub sid: String,
    pub from: String,
    pub to: String,
    pub body: String,
    pub media_urls: Vec<Url>,
    pub status: Status,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Queued,
    Delivered,
    Failed(u32),
}

pub struct Inbox {
    quirks: Vec<CarrierQuirk>,
    client: Client,
    /// Newest first.
    submissions: Mutex<VecDeque<Submission>>,
    /// Oldest first.
    delivered: Mutex<VecDeque<Arc<Message>>>,
    delivery: Notify,
}

impl Inbox {
    pub fn new(quirks: Vec<CarrierQuirk>) -> reqwest::Result<Self> {
        // It fails only if there is a provider already.
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = || Client::builder().no_proxy().timeout(Duration::from_secs(15));
        // A machine with no certificate authorities can still fetch plain HTTP.
        let client = builder().build().or_else(|_| builder().tls_certs_only([]).build())?;
        Ok(Self {
            quirks,
            client,
            submissions: Mutex::default(),
            delivered: Mutex::default(),
            delivery: Notify::new(),
        })
    }

    pub fn has(&self, quirk: CarrierQuirk) -> bool {
        self.quirks.contains(&quirk)
    }

    /// Waits for as long as an upload of this size takes.
    pub async fn upload_time(&self, bytes: usize) {
        if self.has(CarrierQuirk::SlowUplink) {
            tokio::time::sleep(Duration::from_secs_f64(bytes as f64 / SLOW_UPLINK)).await;
        }
    }

    /// Starts to deliver a message, unless too many are waiting.
    pub fn accept(self: &Arc<Self>, submission: &Submission) -> bool {
        let mut submissions = self.submissions.lock();
        if submissions.iter().filter(|s| s.status == Status::Queued).count() >= MAX_QUEUED {
            return false;
        }
        submissions.push_front(submission.clone());
        submissions.truncate(MAX_MESSAGES);
        tokio::spawn(self.clone().deliver(submission.clone()));
        true
    }

    /// Delivers a message that came with its pictures, and gives its id.
    pub fn receive(&self, message: Message) -> String {
        let sid = format!("MM{:032x}", fastrand::u128(..));
        self.file(Message { sid: sid.clone(), ..message });
        sid
    }

    /// What was handed in, newest first.
    pub fn submissions(&self, is_wanted: impl Fn(&Submission) -> bool) -> Vec<Submission> {
        self.submissions.lock().iter().filter(|s| is_wanted(s)).cloned().collect()
    }

    pub fn delivered(&self) -> Vec<Arc<Message>> {
        self.delivered.lock().iter().cloned().collect()
    }

    pub async fn delivery_after(&self, number: u64) -> Arc<Message> {
        loop {
            let delivery = self.delivery.notified();
            if let Some(message) = self.delivered.lock().iter().find(|m| m.number > number) {
                return message.clone();
            }
            delivery.await;
        }
    }

    async fn deliver(self: Arc<Self>, submission: Submission) {
        let Submission { sid, from, to, body, media_urls, .. } = submission;
        let media = match media_urls.as_slice() {
            _ if self.has(CarrierQuirk::Filtering) => Err(FILTERED),
            [_, ..] if self.has(CarrierQuirk::NoFetch) => Err(FETCH_FAILED),
            _ => self.fetch(media_urls).await,
        };
        if let Some(submission) = self.submissions.lock().iter_mut().find(|s| s.sid == sid) {
            submission.status =
                media.as_ref().map_or_else(|code| Status::Failed(*code), |_| Status::Delivered);
        }
        match media {
            Ok(media) => self.file(Message { number: 0, sid, from, to, body, media }),
            Err(code) => tracing::warn!(sid, code, "the carrier did not deliver a message"),
        }
    }

    fn file(&self, message: Message) {
        let mut delivered = self.delivered.lock();
        let number = delivered.back().map_or(1, |last| last.number + 1);
        delivered.push_back(Arc::new(Message { number, ..message }));
        while delivered.len() > MAX_MESSAGES
            || delivered.iter().flat_map(|m| &m.media).map(|m| m.content.len()).sum::<usize>()
                > MAX_BYTES
        {
            delivered.pop_front();
        }
        self.delivery.notify_waiters();
    }

    async fn fetch(&self, urls: Vec<Url>) -> Result<Vec<Media>, u32> {
        let mut all = Vec::new();
        let mut room = MAX_MEDIA;
        for url in urls {
            let response = self.client.get(url).send().await.and_then(Response::error_for_status);
            let media = read(response.map_err(|_| FETCH_FAILED)?, room).await?;
            room -= media.content.len();
            all.push(media);
        }
        Ok(all)
    }
}

async fn read(mut response: Response, room: usize) -> Result<Media, u32> {
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let content_type = content_type.ok_or(BAD_CONTENT_TYPE)?.to_owned();
    let mut content = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|_| FETCH_FAILED)? {
        if content.len() + chunk.len() > room {
            return Err(MEDIA_TOO_LARGE);
        }
        content.extend_from_slice(&chunk);
    }
    Ok(Media { content_type, content })
}

/// E.164.
pub fn is_phone_number(text: &str) -> bool {
    text.strip_prefix('+').is_some_and(|digits| {
        (7..=15).contains(&digits.len())
            && !digits.starts_with('0')
            && digits.bytes().all(|digit| digit.is_ascii_digit())
    })
}
