//! Fills a stream with what is written on the bus, or a table with the latest values.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use transom_sdk::{Error, Host, Inlet, Message, OptionError, Options, Schema, Source, Text};

use crate::address::GroupAddress;
use crate::bus::Client;
use crate::layout::Layout;
use crate::link::hub::{Event, State};
use crate::telegram::{Content, Telegram};

/// How long the last read of a pass has to be answered.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long first values may keep a table from being ready. Timers that fell due wait for them.
const FIRST_VALUES_TIMEOUT: Duration = Duration::from_secs(2);
/// How much later than their interface devices may be back, after a power cut.
const BOOT_TIME: Duration = Duration::from_secs(60);
const USUAL_PERIOD: Duration = Duration::from_secs(3600);
const LONGEST_PERIOD: Duration = Duration::from_secs(366 * 24 * 3600);
const MOST_LISTED: usize = 10;

pub struct Listener {
    client: Client,
    name: Text,
    layout: Layout,
    is_table: bool,
    /// How often silent addresses are read, if any is read at all.
    period: Option<Duration>,
}

impl Listener {
    pub fn new(
        client: Client,
        schema: &Schema,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        let is_table = !schema.is_stream;
        let layout = Layout::new(schema, options)?;
        let (reads, every) = (options.boolean("read")?, options.duration("every")?);
        if !is_table && (reads == Some(true) || every.is_some()) {
            let name = if every.is_some() { "every" } else { "read" };
            return Err(OptionError::invalid(name, "only a table reads; a stream takes writes"));
        } else if reads == Some(false) && every.is_some() {
            return Err(OptionError::invalid("every", "`read` is false"));
        }
        let period = every.unwrap_or(USUAL_PERIOD).min(LONGEST_PERIOD);
        let period = reads.unwrap_or(is_table).then_some(period);
        Ok(Self { client, name: schema.name.clone(), layout, is_table, period })
    }
}

#[transom_sdk::async_trait]
impl Source for Listener {
    async fn run(self: Box<Self>, _: Arc<dyn Host>, inlet: Arc<dyn Inlet>) -> Result<(), Error> {
        let running = Running {
            listener: &self,
            inlet: &*inlet,
            heard: watch::Sender::default(),
            up_since: watch::Sender::default(),
        };
        tokio::select! {
            biased;
            never = running.listen() => match never {},
            never = running.follow_link() => match never {},
        }
    }
}

struct Running<'a> {
    listener: &'a Listener,
    inlet: &'a dyn Inlet,
    /// When each address last had a value.
    heard: watch::Sender<HashMap<GroupAddress, Instant>>,
    /// Since when nothing has been missed, unless there is no link.
    up_since: watch::Sender<Option<Instant>>,
}

impl Running<'_> {
    async fn listen(&self) -> Infallible {
        let Listener { client, name, is_table, .. } = self.listener;
        let mut events = client.resume(name);
        let mut state = client.state().borrow().clone();
        self.enter(&state).await;
        let mut problems = HashMap::new();
        loop {
            match events.next().await {
                Event::State(new) if new == state => {}
                Event::State(new) => {
                    state = new;
                    self.enter(&state).await;
                }
                Event::Missed(why) => {
                    self.report(client.about(&why)).await;
                    // A change of state may be among what was missed.
                    let now = client.state().borrow().clone();
                    if now != state {
                        state = now;
                        self.enter(&state).await;
                    }
                    self.read_again_if_idle();
                }
                // In a stream, a response would pass for the press of a button, and the gateway's
                // own write could set off the rule that sent it.
                Event::Heard(Telegram { content: Content::Response(_), .. }) | Event::Sent(_)
                    if !is_table => {}
                Event::Heard(telegram) | Event::Sent(telegram) => {
                    self.take_in(&telegram, &mut problems).await;
                }
            }
        }
    }

    async fn enter(&self, state: &State) {
        self.up_since.send_replace((*state == State::Up).then(Instant::now));
        match state {
            State::Up if self.listener.period.is_none() => self.inlet.ready(),
            State::Up | State::Connecting => {}
            State::Down(outage) => {
                let mut outage = outage.clone();
                outage.reason = self.listener.client.about(&outage.reason);
                self.inlet.interrupted(outage.clone()).await;
                self.report(outage.reason).await;
            }
        }
    }

    /// More reads would only add to an overload that goes on, so losses close together count once.
    fn read_again_if_idle(&self) {
        const QUIET_TIME: Duration = Duration::from_secs(600);
        self.up_since.send_if_modified(|since| {
            let is_due = since.is_some_and(|since| since.elapsed() >= QUIET_TIME);
            if is_due {
                *since = Some(Instant::now());
            }
            is_due
        });
    }

    /// `problems` has each address's latest one, since a problem is told when it begins.
    async fn take_in(&self, telegram: &Telegram, problems: &mut HashMap<GroupAddress, Vec<Error>>) {
        let Listener { layout, is_table, .. } = self.listener;
        if !layout.has(telegram.address) {
            return;
        }
        let mut message = layout.message(telegram);
        if !is_table && !message.problems.is_empty() {
            message.readings.clear();
        }
        let before = problems.insert(telegram.address, message.problems.clone());
        message.problems.retain(|problem| !before.iter().flatten().any(|it| it == problem));
        if message != Message::default() {
            self.inlet.deliver(message).await;
        }
        self.heard.send_modify(|heard| _ = heard.insert(telegram.address, Instant::now()));
    }

    /// Starts reading afresh whenever values may have been missed.
    async fn follow_link(&self) -> Infallible {
        let Some(period) = self.listener.period else { return pending().await };
        let mut up_since = self.up_since.subscribe();
        loop {
            let since = *up_since.borrow_and_update();
            let work = async {
                let Some(since) = since else { return pending().await };
                tokio::join!(self.keep_fresh(since, period), self.become_ready(since)).0
            };
            tokio::select! {
                biased;
                _ = up_since.changed() => {}
                never = work => match never {},
            }
        }
    }

    async fn become_ready(&self, since: Instant) {
        let mut heard = self.heard.subscribe();
        let has_all = heard.wait_for(|heard| self.has_all(heard, since));
        _ = timeout(FIRST_VALUES_TIMEOUT, has_all).await.map(drop);
        self.inlet.ready();
    }

    async fn keep_fresh(&self, since: Instant, period: Duration) -> Infallible {
        let mut reported = HashSet::new();
        self.read_and_report(since, &mut reported).await;
        sleep(BOOT_TIME.min(period)).await;
        self.read_silent(since).await;
        loop {
            let last_pass = Instant::now();
            sleep(period).await;
            self.read_and_report(last_pass + period / 2, &mut reported).await;
        }
    }

    /// `reported` has the addresses that were silent the last time, since a silence is told once.
    async fn read_and_report(&self, since: Instant, reported: &mut HashSet<GroupAddress>) {
        // A read or its answer can be lost, so the silent get a second one.
        for _ in 0..2 {
            self.read_silent(since).await;
            let mut heard = self.heard.subscribe();
            _ = timeout(ANSWER_TIMEOUT, heard.wait_for(|it| self.has_all(it, since)))
                .await
                .map(drop);
        }
        let silent: Vec<_> = self.silent(since).collect();
        self.report_silent(silent.iter().filter(|it| !reported.contains(it)).collect()).await;
        *reported = silent.into_iter().collect();
    }

    fn has_all(&self, heard: &HashMap<GroupAddress, Instant>, since: Instant) -> bool {
        heard.len() == self.listener.layout.addresses().len()
            && heard.values().all(|at| *at >= since)
    }

    async fn read_silent(&self, since: Instant) {
        for address in self.silent(since) {
            // A lost link shows as an outage, and a lost read as silence.
            _ = self.listener.client.poll(address).await;
        }
    }

    async fn report_silent(&self, silent: Vec<&GroupAddress>) {
        let mut silent = silent.into_iter();
        let listed: Vec<_> = silent.by_ref().take(MOST_LISTED).map(|it| it.to_string()).collect();
        let others = match silent.count() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        if !listed.is_empty() {
            let why = "only an object with its read flag set does";
            let listed = listed.join(", ");
            self.report(Error::new(format!("nothing answers for {listed}{others}; {why}"))).await;
        }
    }

    /// The addresses with no value from `since` on. Each is judged when its turn comes.
    fn silent(&self, since: Instant) -> impl Iterator<Item = GroupAddress> {
        let is_silent = move |it: &_| self.heard.borrow().get(it).is_none_or(|at| *at < since);
        self.listener.layout.addresses().filter(is_silent)
    }

    async fn report(&self, problem: Error) {
        let mut message = Message::default();
        message.problems.push(problem);
        self.inlet.deliver(message).await;
    }
}
