//! Events, as observed resources (RFC 7641).

use std::time::Duration;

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
const PATIENCE: Duration = Duration::from_secs(10);

/// Keeps one event of one device observed.
pub struct Observer<'a> {
    pub client: &'a Client,
    pub resources: &'a Resources,
    pub event: &'a EventRoute,
    pub link: &'a dyn ServiceLink,
}

impl Observer<'_> {
    pub async fn run(self) {
        let mut backoff = Backoff::default();
        let mut reported = None;
        loop {
            // A problem is reported once, until a registration succeeds.
            if let Err(Failure { why, .. }) = self.observe(&mut reported).await {
                self.resources.forget();
                if reported.as_ref() != Some(&why) {
                    self.report(reported.insert(why)).await;
                }
            }
            backoff.wait().await;
        }
    }

    async fn observe(&self, reported: &mut Option<String>) -> Result<(), Failure> {
        let Self { client, resources, event, .. } = self;
        let request = resources.request(client, &event.name, event.request.clone(), None);
        let request =
            timeout(PATIENCE, request).await.map_err(|_| Failure::lost("no answer"))??;
        let peer = client.peer().await?;
        tokio::select! {
            biased;
            ended = self.stay_registered(&request, Exchange::new(peer.clone()), reported) => ended,
            () = peer.retirement() => Ok(()),
        }
    }

    /// Registers and renews under one token, for as long as its local port lasts.
    async fn stay_registered(
        &self,
        request: &Request,
        mut exchange: Exchange,
        reported: &mut Option<String>,
    ) -> Result<(), Failure> {
        let mut order = Order::default();
        while !exchange.peer.is_spent() {
            let state = self.register(request, &mut exchange).await;
            for notification in exchange.take_early() {
                self.notified(request, &exchange, &mut order, notification).await;
            }
            let state = state?;
            *reported = None;
            order = Order::default();
            order.admits(sequence(&state).unwrap_or_default(), Instant::now());

            let mut renew_at = self.renewal(&state);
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

    /// The answer is the resource's state, and no event.
    async fn register(
        &self,
        request: &Request,
        exchange: &mut Exchange,
    ) -> Result<Packet, Failure> {
        let mut packet = request.head.clone();
        message::set_number(&mut packet, CoapOption::Observe, 0);
        let answer = timeout(PATIENCE, self.client.exchange(exchange, packet, false)).await;
        let answer = answer.map_err(|_| Failure::lost("no answer"))??;
        let state = message::success(answer, self.client.tuning.may_quote)?;
        match sequence(&state) {
            Some(_) => Ok(state),
            None => Err(Failure::refused("the resource cannot be observed")),
        }
    }

    async fn notified(
        &self,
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
        if !order.admits(number, Instant::now()) {
            return self.report("one was dropped, as a later one had overtaken it").await;
        }
        let transfer = Transfer { client: self.client, peer: exchange.peer.clone(), request };
        let whole = async {
            let first = message::success(packet, self.client.tuning.may_quote)?;
            transfer.download(first).await
        };
        match timeout(PATIENCE, whole).await {
            Ok(Ok(Some(body))) => self.event.deliver(body, self.link).await,
            Ok(Ok(None)) => self.report("one changed while it was being fetched").await,
            Ok(Err(failure)) => self.report(&failure.why).await,
            Err(_) => self.report("the rest of one did not come").await,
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
