//! Follows one sensor through noise, silence and unplugging.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};
use transom_sdk::{Backoff, CallError, Error, Host};

use super::dialect::Reader;
use super::lines::{Format, is_line_end};
use super::{Dialect, Reading};
use crate::port::{Heard, Port, TRIES, Tap, silence};

/// No sensor stops for this long in the middle of a value.
const PAUSE: Duration = Duration::from_millis(200);
/// The length of a prompted line, for judging how long it takes.
const USUAL_LINE: usize = 256;

pub enum News {
    /// The port is open, and the next reading will be heard.
    Listening,
    Reading(Reading),
    Problem(Error),
    /// The port failed, or the sensor fell silent. It is said once for each outage.
    Away(CallError),
}

pub struct Feed<'a> {
    port: &'a Port,
    dialect: &'a Dialect,
    host: &'a dyn Host,
    news: VecDeque<News>,
    open: Option<Open>,
    /// When the next prompt is due.
    due: Instant,
    backoff: Option<Backoff>,
    is_away: bool,
}

struct Open {
    tap: Tap,
    reader: Reader,
    last_reading: Instant,
    is_announced: bool,
}

impl<'a> Feed<'a> {
    pub fn new(port: &'a Port, dialect: &'a Dialect, host: &'a dyn Host) -> Self {
        let (news, due) = (VecDeque::new(), Instant::now());
        Self { port, dialect, host, news, open: None, due, backoff: None, is_away: false }
    }

    pub fn is_present(&self) -> bool {
        !self.is_away
    }

    pub async fn next(&mut self) -> News {
        loop {
            if let Some(news) = self.news.pop_front() {
                return news;
            }
            let outcome = match self.dialect {
                Dialect::Prompted { format, prompt, every } => {
                    self.ask(format, prompt, *every).await
                }
                _ => self.listen().await,
            };
            if let Err(why) = outcome
                && !std::mem::replace(&mut self.is_away, true)
            {
                self.news.push_back(News::Away(why));
            }
        }
    }

    async fn ask(
        &mut self,
        format: &Format,
        prompt: &[u8],
        every: Duration,
    ) -> Result<(), CallError> {
        sleep_until(self.due).await;
        self.due = Instant::now() + every;
        // Two-wire adapters hear themselves.
        let find = |heard: &[u8]| {
            let answer =
                heard.strip_prefix(prompt).or((!prompt.starts_with(heard)).then_some(heard))?;
            let lines = answer.split_inclusive(is_line_end);
            let mut whole =
                lines.filter_map(|line| line.strip_suffix(b"\n").or(line.strip_suffix(b"\r")));
            whole.find_map(|line| format.read(line).transpose())
        };
        for _ in 0..TRIES {
            let answer = self.port.turn(self.host).await?.ask(prompt, USUAL_LINE, find).await?;
            let is_read = matches!(answer, Some(Ok(_)));
            self.take_in(answer);
            if is_read {
                return Ok(());
            }
        }
        Err(silence(self.port))
    }

    async fn listen(&mut self) -> Result<(), CallError> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.connect().await?,
        };
        if open.reader.is_in_step() && !std::mem::replace(&mut open.is_announced, true) {
            self.is_away &= self.dialect.silence().is_some();
            self.news.push_back(News::Listening);
            self.open = Some(open);
            return Ok(());
        }
        let found = match timeout(PAUSE, open.tap.next()).await {
            Ok(Heard::Bytes(bytes)) => open.reader.feed(&bytes),
            Ok(Heard::Gap(reads)) => {
                open.reader = self.dialect.reader();
                vec![Err(Error::new(format!("the gateway fell behind, and lost {reads} reads")))]
            }
            Ok(Heard::End(why)) => return Err(self.port.lost(why)),
            Err(_) => open.reader.pause().map(Err).into_iter().collect(),
        };
        if found.iter().any(Result::is_ok) {
            open.last_reading = Instant::now();
        }
        self.take_in(found);
        let quiet = self.open.insert(open).last_reading.elapsed();
        match self.dialect.silence() {
            Some(limit) if quiet > limit => {
                Err(self.port.lost(format!("no reading for {} s", limit.as_secs_f64())))
            }
            _ => Ok(()),
        }
    }

    async fn connect(&mut self) -> Result<Open, CallError> {
        match &mut self.backoff {
            Some(backoff) => backoff.wait().await,
            None => self.backoff = Some(Backoff::default()),
        }
        Ok(Open {
            tap: self.port.listen(self.host).await?,
            reader: self.dialect.reader(),
            last_reading: Instant::now(),
            is_announced: false,
        })
    }

    fn take_in(&mut self, found: impl IntoIterator<Item = Result<Reading, Error>>) {
        for item in found {
            self.is_away &= item.is_err();
            let problem = |why| News::Problem(Error::new(format!("{}: {why}", self.port)));
            self.news.push_back(item.map_or_else(problem, News::Reading));
        }
    }
}
