//! Events, as observed resources (RFC 7641).

use std::time::Duration;

use bytes::Bytes;
use coap_lite::{CoapOption, Packet};
use tokio::time::{Instant, timeout, timeout_at};
use transom_sdk::plain::EventRoute;
use transom_sdk::{Backoff, Error, ServiceLink};

use crate::client::Client;
use crate::exchange::Exchange;
use crate::failure::Failure;
use crate::message::{self, Request};
use crate::peer::Signal;
use crate::resources::Resources;
use crate::transfer::Transfer;

/// In seconds (RFC 7252, section 5.10.5).
const DEFAULT_MAX_AGE: u32 = 60;
/// How long a registration may take, and so may the rest of a notification that comes in blocks.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How far a notification may be behind a renewal's answer that tells of the same change.
const CROSSING: Duration = Duration::from_secs(2);

/// Keeps one event of one device observed.
pub struct Observer<'a> {
    client: &'a Client,
    resources: &'a Resources,
    event: &'a EventRoute,
    link: &'a dyn ServiceLink,
    /// The problem that has been reported since a registration last succeeded.
    reported: Option<String>,
    state: Option<State>,
}

/// What the resource was last known to be.
struct State {
    version: Version,
    body: Bytes,
    /// When a renewal made an event of it, whose own notification may yet come.
    made_up_at: Option<Instant>,
}

/// What tells one state from another without the rest of its blocks: its first, and any ETag.
#[derive(PartialEq)]
struct Version(Vec<u8>, Option<Vec<u8>>);

impl Version {
    fn of(packet: &Packet) -> Self {
        Self(packet.payload.clone(), packet.get_first_option(CoapOption::ETag).cloned())
    }
}

impl<'a> Observer<'a> {
    pub fn new(
        client: &'a Client,
        resources: &'a Resources,
        event: &'a EventRoute,
        link: &'a dyn ServiceLink,
    ) -> Self {
        Self { client, resources, event, link, reported: None, state: None }
    }

    pub async fn run(mut self) {
        let mut backoff = Backoff::default();
        loop {
            if let Err(Failure { why, .. }) = self.observe().await {
                self.resources.forget();
                if self.reported.as_ref() != Some(&why) {
                    self.report(&why).await;
                    self.reported = Some(why);
                }
            }
            backoff.wait().await;
        }
    }

    async fn observe(&mut self) -> Result<(), Failure> {
        let Self { client, resources, event, .. } = *self;
        let request = resources.request(client, &event.name, event.request.clone(), None);
        let request = timeout(TIMEOUT, request).await.map_err(|_| Failure::lost("no answer"))??;
        let peer = client.peer().await?;
        tokio::select! {
            biased;
            ended = self.stay_registered(&request, Exchange::new(peer.clone())) => ended,
            () = peer.retirement() => Ok(()),
        }
    }

    /// Registers and renews under one token, for as long as its local port lasts.
    async fn stay_registered(
        &mut self,
        request: &Request,
        mut exchange: Exchange,
    ) -> Result<(), Failure> {
        let mut order = Order::default();
        while !exchange.peer.is_spent() {
            let answer = self.register(request, &mut exchange).await;
            let mut is_overtaken = false;
            for notification in exchange.take_early() {
                self.notified(request, &exchange, &mut order, notification).await;
                is_overtaken = true;
            }
            let answer = answer?;
            self.reported = None;
            order = Order::default();
            order.admits(sequence(&answer).unwrap_or_default(), Instant::now());

            let mut renew_at = self.renewal(&answer);
            // A notification that came before the answer may be the newer of the two.
            if !is_overtaken {
                self.catch_up(request, &exchange, answer).await;
            }
            while let Ok(signal) = timeout_at(renew_at, exchange.next()).await {
                match signal? {
                    Signal::Separate(last) if sequence(&last).is_none() => {
                        return message::success(last, self.client.tuning.may_quote).map(drop);
                    }
                    Signal::Separate(notification) => {
                        renew_at = self.renewal(&notification);
                        self.notified(request, &exchange, &mut order, notification).await;
                    }
                    Signal::Revived => break,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// The answer is the resource's state.
    async fn register(
        &self,
        request: &Request,
        exchange: &mut Exchange,
    ) -> Result<Packet, Failure> {
        let mut packet = request.head.clone();
        message::set_number(&mut packet, CoapOption::Observe, 0);
        let answer = timeout(TIMEOUT, self.client.exchange(exchange, packet, false)).await;
        let answer = answer.map_err(|_| Failure::lost("no answer"))??;
        let state = message::success(answer, self.client.tuning.may_quote)?;
        match sequence(&state) {
            Some(_) => Ok(state),
            None => Err(Failure::refused("the resource cannot be observed")),
        }
    }

    /// Makes an event of a registration's answer, if it shows a change that no notification told.
    async fn catch_up(&mut self, request: &Request, exchange: &Exchange, answer: Packet) {
        let version = Version::of(&answer);
        if self.state.as_ref().is_some_and(|state| state.version == version) {
            return;
        }
        let Ok(body) = self.download(request, exchange, answer).await else { return };
        // A resource that is only for events answers with none of their fields.
        let is_change = !self.event.is_same(&body, &Bytes::new())
            && self.state.as_ref().is_some_and(|state| !self.event.is_same(&state.body, &body));
        let made_up_at = is_change.then(Instant::now);
        self.state = Some(State { version, body: body.clone(), made_up_at });
        if is_change {
            self.event.deliver(body, self.link).await;
        }
    }

    async fn notified(
        &mut self,
        request: &Request,
        exchange: &Exchange,
        order: &mut Order,
        packet: Packet,
    ) {
        let overflow = exchange.take_overflow();
        if overflow > 0 {
            self.report(&format!("{overflow} came faster than they could be taken in")).await;
        }
        let Some(number) = sequence(&packet) else { return };
        let (is_newer, version) = (order.admits(number, Instant::now()), Version::of(&packet));
        let known = self.state.as_mut().filter(|state| state.version == version);
        let made_up_at = known.and_then(|state| state.made_up_at.take());
        if made_up_at.is_some_and(|at| !is_newer || at.elapsed() < CROSSING) {
            return;
        } else if !is_newer {
            return self.report("one was dropped, as a later one had overtaken it").await;
        }
        match self.download(request, exchange, packet).await {
            Ok(body) => {
                self.state = Some(State { version, body: body.clone(), made_up_at: None });
                self.event.deliver(body, self.link).await;
            }
            Err(why) => self.report(&why).await,
        }
    }

    /// The body that a notification or an answer begins.
    async fn download(
        &self,
        request: &Request,
        exchange: &Exchange,
        first: Packet,
    ) -> Result<Bytes, String> {
        let transfer = Transfer { client: self.client, peer: exchange.peer.clone(), request };
        let whole = async {
            transfer.download(message::success(first, self.client.tuning.may_quote)?).await
        };
        match timeout(TIMEOUT, whole).await {
            Ok(Ok(Some(body))) => Ok(body),
            Ok(Ok(None)) => Err("one changed while it was being fetched".into()),
            Ok(Err(failure)) => Err(failure.why),
            Err(_) => Err("the rest of one did not come".into()),
        }
    }

    /// When to register again, if nothing comes after this.
    fn renewal(&self, packet: &Packet) -> Instant {
        let max_age = message::number(packet, CoapOption::MaxAge).unwrap_or(DEFAULT_MAX_AGE);
        let stale = Duration::from_secs(max_age.into()) + Duration::from_secs(1);
        // Observations that began together drift apart.
        Instant::now() + stale.min(self.client.tuning.renew).mul_f64(1.0 + fastrand::f64() / 10.0)
    }

    async fn report(&self, why: &str) {
        self.link.report(Error::new(format!("event `{}`: {why}", self.event.name))).await;
    }
}

fn sequence(packet: &Packet) -> Option<u32> {
    message::number(packet, CoapOption::Observe)
}

/// The newest notification so far: its 24-bit number, and when it came.
#[derive(Default)]
struct Order(Option<(u32, Instant)>);

impl Order {
    /// Whether a notification is newer than all before it (RFC 7641, section 3.4).
    fn admits(&mut self, number: u32, now: Instant) -> bool {
        let is_newer = self.0.is_none_or(|(newest, at)| {
            let ahead = number.wrapping_sub(newest) % (1 << 24);
            (1..1 << 23).contains(&ahead) || now - at > Duration::from_secs(128)
        });
        if is_newer {
            self.0 = Some((number, now));
        }
        is_newer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_wrap_and_old_ones_count_again_after_a_long_time() {
        let (mut order, now) = (Order::default(), Instant::now());
        let admitted = [0xff_fffe, 0xff_fffe, 3, 0xff_ffff, 2, 9].map(|n| order.admits(n, now));
        assert_eq!(admitted, [true, false, true, false, false, true]);
        assert!(order.admits(1, now + Duration::from_secs(129)));
    }
}
