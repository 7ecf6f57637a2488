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
use crate::transfer::Transfer;

/// A restarted device forgets its observers without a word, so no Max-Age is trusted for longer.
const MAX_QUIET: Duration = Duration::from_secs(20);
/// How long a registration may take, and so may the rest of a notification that comes in blocks.
const PATIENCE: Duration = Duration::from_secs(10);

/// Keeps one event of one device observed.
pub struct Observer<'a> {
    pub client: &'a Client,
    pub event: &'a EventRoute,
    pub link: &'a dyn ServiceLink,
}

impl Observer<'_> {
    pub async fn run(self) {
        let request = match Request::new(self.event.request.clone(), &self.client.target, None) {
            Ok(request) => request,
            Err(failure) => return self.report(&failure.why).await,
        };
        let mut backoff = Backoff::default();
        let mut reported = None;
        loop {
            // A problem is reported once, until a registration succeeds.
            if let Err(Failure { why, .. }) = self.observe(&request, &mut reported).await
                && reported.as_ref() != Some(&why)
            {
                self.report(reported.insert(why)).await;
            }
            backoff.wait().await;
        }
    }

    /// Registers and renews under one token, for as long as its local port lasts.
    async fn observe(
        &self,
        request: &Request,
        reported: &mut Option<String>,
    ) -> Result<(), Failure> {
        let mut exchange = Exchange::new(self.client.peer().await?);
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

            let mut renew_at = renewal(&state);
            while let Ok(signal) = timeout_at(renew_at, exchange.next()).await {
                match signal? {
                    Signal::Separate(last) if sequence(&last).is_none() => {
                        return message::success(last, self.client.tuning.may_quote).map(drop);
                    }
                    Signal::Separate(notification) => {
                        renew_at = renewal(&notification);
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

    async fn report(&self, why: &str) {
        self.link.report(Error::new(format!("event `{}`: {why}", self.event.name))).await;
    }
}

fn sequence(packet: &Packet) -> Option<u32> {
    message::number(packet, CoapOption::Observe)
}

/// When to register again, if nothing comes after this.
fn renewal(packet: &Packet) -> Instant {
    let max_age = message::number(packet, CoapOption::MaxAge);
    let fresh = max_age.map_or(MAX_QUIET, |seconds| Duration::from_secs(seconds.into()));
    Instant::now() + fresh.min(MAX_QUIET) + Duration::from_millis(fastrand::u64(1000..3000))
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
