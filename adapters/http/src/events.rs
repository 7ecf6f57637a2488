//! A device's events: as server-sent events, by long polling, or as changes of a polled state.

use std::time::Duration;

use bytes::Bytes;
use reqwest::header::ACCEPT;
use reqwest::{RequestBuilder, Response, StatusCode};
use tokio::time::{Instant, sleep_until, timeout};
use transom_sdk::plain::EventRoute;
use transom_sdk::{Backoff, Error, OptionError, Options, ServiceLink, Text, excerpt};

use crate::endpoint::Endpoint;
use crate::sse;

/// The names under which devices only keep a stream open.
const KEEP_ALIVES: [&str; 4] = ["ping", "keepalive", "keep-alive", "heartbeat"];
/// How long a stream may carry only events of other names before that is reported.
const NAME_TIMEOUT: Duration = Duration::from_secs(60);
const SHORTEST_POLL: Duration = Duration::from_millis(20);
/// A long poll that is answered sooner was not held back for an event.
const SHORTEST_HOLD: Duration = Duration::from_millis(100);
/// How many equal answers may follow a held poll at once, as a burst of events.
const LONGEST_BURST: u32 = 8;
/// Between the long polls of a device that holds none back.
const IDLE_POLL: Duration = Duration::from_secs(1);
const STATE_TIMEOUT: Duration = Duration::from_secs(10);

/// How one event is heard.
#[derive(Clone)]
pub enum Mode {
    /// The server-sent events of this name or of none. `None` takes all but keep-alives.
    Stream(Option<Text>),
    LongPoll,
    /// A state is read this often, and each change is an event.
    Poll(Duration),
}

impl Mode {
    /// Reads the options `longpoll`, `every` and `name` of an event.
    pub fn new(event: &Text, options: &mut Options) -> Result<Self, OptionError> {
        let key = |option| Options::key(event, option);
        let is_long_poll = options.boolean(&key("longpoll"))? == Some(true);
        match (is_long_poll, options.duration(&key("every"))?, options.text(&key("name"))?) {
            (true, None, None) => Ok(Self::LongPoll),
            (false, Some(period), None) => Ok(Self::Poll(period.max(SHORTEST_POLL))),
            (false, None, Some(name)) => Ok(Self::Stream(Some(name).filter(|it| **it != *"*"))),
            // The convention gives each event a stream of its own. Another may carry anything.
            (false, None, None) => {
                Ok(Self::Stream(options.has(&key("path")).then(|| event.clone())))
            }
            _ => Err(OptionError::new(format!(
                "event `{event}`: give only one of `longpoll`, `every` and `name`"
            ))),
        }
    }
}

/// Keeps one event of one device heard.
pub struct Listener<'a> {
    endpoint: &'a Endpoint,
    event: &'a EventRoute,
    link: &'a dyn ServiceLink,
    /// The problem that has been reported, and has not passed since.
    reported: Option<Error>,
}

impl<'a> Listener<'a> {
    pub fn new(endpoint: &'a Endpoint, event: &'a EventRoute, link: &'a dyn ServiceLink) -> Self {
        Self { endpoint, event, link, reported: None }
    }

    pub async fn run(self, mode: &Mode) {
        match mode {
            Mode::Stream(name) => self.stream(name.as_deref()).await,
            Mode::LongPoll => self.long_poll().await,
            Mode::Poll(period) => self.poll(*period).await,
        }
    }

    async fn stream(mut self, name: Option<&str>) {
        let (mut backoff, mut parser) = (Backoff::default(), sse::Parser::default());
        let mut filter = Filter { name, doubt_at: Some(Instant::now() + NAME_TIMEOUT) };
        loop {
            let ended = match self.subscribe(&parser).await {
                Ok(stream) => {
                    self.reported = None;
                    self.listen(stream, &mut parser, &mut filter).await
                }
                Err(why) => Err(why),
            };
            self.note(ended).await;
            parser.restart();
            backoff.wait().await;
        }
    }

    async fn subscribe(&self, parser: &sse::Parser) -> Result<Response, Error> {
        let add_headers = |request: RequestBuilder| match parser.last_id() {
            Some(id) => request.header(ACCEPT, sse::MEDIA_TYPE).header("Last-Event-ID", id),
            None => request.header(ACCEPT, sse::MEDIA_TYPE),
        };
        let response =
            self.endpoint.send(&self.event.request, add_headers).await.map_err(Error::new)?;
        if !sse::is_stream(response.headers()) {
            let hint = format!("to poll it, add {}.every = '1 second'", self.event.name);
            return Err(Error::new(format!("the answer is not {}; {hint}", sse::MEDIA_TYPE)));
        }
        Ok(response)
    }

    async fn listen(
        &self,
        mut stream: Response,
        parser: &mut sse::Parser,
        filter: &mut Filter<'_>,
    ) -> Result<(), Error> {
        while let Some(chunk) = self.endpoint.client.chunk(&mut stream).await? {
            for event in parser.feed(&chunk) {
                let sse::Event { name, data } = event?;
                match filter.admits(&name, Instant::now()) {
                    Ok(true) => self.event.deliver(data, self.link).await,
                    Ok(false) => {}
                    Err(why) => self.report(&why).await,
                }
            }
        }
        Ok(())
    }

    /// Asks again after each answer. What is raised between an answer and the next poll is missed.
    ///
    /// Some devices answer at once with their state, which must not pass for a flood of events.
    async fn long_poll(mut self) {
        let (mut backoff, mut last, mut burst) = (Backoff::default(), None::<Option<Bytes>>, 0);
        loop {
            let began = Instant::now();
            let answer = self.fetch().await;
            let Some(answer) = self.note(answer).await else {
                backoff.wait().await;
                continue;
            };
            let is_repeat = match (last.replace(answer.clone()), &answer) {
                (Some(Some(earlier)), Some(body)) => self.event.is_same(&earlier, body),
                (earlier, _) => earlier == Some(None) && answer.is_none(),
            };
            if began.elapsed() >= SHORTEST_HOLD {
                burst = LONGEST_BURST;
            } else if is_repeat && burst == 0 {
                sleep_until(began + IDLE_POLL).await;
                continue;
            } else if is_repeat {
                burst -= 1;
            }
            if let Some(body) = answer {
                self.event.deliver(body, self.link).await;
            }
            sleep_until(began + SHORTEST_POLL).await;
        }
    }

    /// The first answer is the state, and no event.
    async fn poll(mut self, period: Duration) {
        let mut state = None::<Bytes>;
        loop {
            let began = Instant::now();
            let answer = timeout(STATE_TIMEOUT, self.fetch()).await;
            let answer = answer.unwrap_or_else(|_| Err(Error::new("no answer came")));
            if let Some(Some(body)) = self.note(answer).await
                && state.replace(body.clone()).is_some_and(|it| !self.event.is_same(&it, &body))
            {
                self.event.deliver(body, self.link).await;
            }
            tokio::time::sleep(period.saturating_sub(began.elapsed())).await;
        }
    }

    /// The body of one answer, unless that is a 204.
    async fn fetch(&self) -> Result<Option<Bytes>, Error> {
        let response =
            self.endpoint.send(&self.event.request, |it| it).await.map_err(Error::new)?;
        if response.status() == StatusCode::NO_CONTENT {
            return Ok(None);
        }
        self.endpoint.client.body(response).await.map(Some).map_err(Error::new)
    }

    /// Reports a problem when it begins.
    async fn note<T>(&mut self, outcome: Result<T, Error>) -> Option<T> {
        let problem = outcome.as_ref().err().cloned();
        if let Some(why) = problem.as_ref().filter(|_| problem != self.reported) {
            self.report(why).await;
        }
        self.reported = problem;
        outcome.ok()
    }

    async fn report(&self, why: &Error) {
        self.link.report(Error::new(format!("event `{}`: {why}", self.event.name))).await;
    }
}

/// Picks one event's messages out of a stream.
struct Filter<'a> {
    name: Option<&'a str>,
    /// From when the name is taken to be wrong, unless a message has had it.
    doubt_at: Option<Instant>,
}

impl Filter<'_> {
    /// It fails once if the stream has long carried only other names.
    fn admits(&mut self, name: &str, now: Instant) -> Result<bool, Error> {
        let is = |other: &str| name.eq_ignore_ascii_case(other);
        let is_keep_alive = KEEP_ALIVES.into_iter().any(is);
        let Some(wanted) = self.name else { return Ok(!is_keep_alive) };
        if name.is_empty() || is("message") || is(wanted) {
            self.doubt_at = None;
            return Ok(true);
        }
        match self.doubt_at.take_if(|at| *at <= now && !is_keep_alive) {
            None => Ok(false),
            Some(_) => Err(Error::new(format!(
                "its stream has had events named `{}` and none named `{wanted}`; the option `name` \
                 says which to take",
                excerpt(name)
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_never_comes_is_reported_once() {
        let (early, late) = (Instant::now(), Instant::now() + NAME_TIMEOUT);
        let mut filter = Filter { name: Some("motion"), doubt_at: Some(late) };
        let verdicts = [("state", early), ("ping", late), ("state", late), ("state", late)]
            .map(|(name, now)| filter.admits(name, now).ok());
        assert_eq!(verdicts, [Some(false), Some(false), None, Some(false)]);
    }
}
