//! An MQTT broker and the link to it, which loses messages and acknowledgements when it breaks.

use std::collections::VecDeque;

use fastrand::Rng;
use transom_sdk::{Message, Reading, Receipt, Timestamp, Value};

use super::site::{Site, is_passed};
use crate::engine::Input;
use crate::store::Barrier;

/// How many messages it sends ahead of their acknowledgements, and how soon its ids come round.
const WINDOW: usize = 64;
const IDS: u64 = 160;

struct Packet {
    id: u64,
    source: &'static str,
    row: Vec<Value>,
    is_sent: bool,
}

#[derive(Default)]
pub struct Broker {
    /// The messages that are not acknowledged, oldest first.
    queue: VecDeque<Packet>,
    published: u64,
    /// For those that the gateway has read on this link, their serials and what their acks wait for.
    read: VecDeque<(u64, Barrier)>,
    serial: u64,
    /// For how many more steps there is no link.
    away: u32,
    is_catching_up: bool,
    pub outages: usize,
    /// How many messages came that the gateway had counted already.
    pub repeats: usize,
}

impl Broker {
    pub fn publish(&mut self, source: &'static str, row: Vec<Value>) {
        self.published += 1;
        self.queue.push_back(Packet { id: self.published % IDS, source, row, is_sent: false });
    }

    pub fn has_message_for(&self, source: &str) -> bool {
        self.queue.iter().any(|packet| packet.source == source)
    }

    /// The link is gone, with all that was on its way in either direction.
    pub fn disconnect(&mut self) {
        self.queue.iter_mut().take(WINDOW).for_each(|packet| packet.is_sent = true);
        self.read.clear();
        self.is_catching_up = true;
    }

    pub fn step(&mut self, site: &mut Site, now: Timestamp, outage_rate: f64, random: &mut Rng) {
        let sources: Vec<_> = site.instance.sources().cloned().collect();
        if self.away > 0 {
            self.away -= 1;
        } else if random.f64() < outage_rate {
            self.disconnect();
            (self.away, self.outages) = (random.u32(..40), self.outages + 1);
            for source in sources {
                let (since, reason) = (now, "it hung up".into());
                site.input(now, Input::Outage { source, since, reason, is_queued: true });
            }
        } else {
            self.send(site, now);
            if self.read.len() == self.queue.len() && std::mem::take(&mut self.is_catching_up) {
                sources
                    .iter()
                    .for_each(|it| site.input(now, Input::Resumed { source: it.clone() }));
            }
            // Acknowledgements take their time, and the ping that confirms them more.
            while random.u8(..8) > 0
                && let Some((serial, _)) = self.read.pop_front_if(|(_, stored)| is_passed(stored))
            {
                self.queue.pop_front();
                if random.u8(..4) == 0 {
                    sources.iter().for_each(|source| site.confirm(now, source, serial + 1));
                }
            }
        }
    }

    fn send(&mut self, site: &mut Site, now: Timestamp) {
        for packet in self.queue.iter_mut().take(WINDOW).skip(self.read.len()) {
            self.serial += 1;
            let (mut message, is_resent) = (Message::default(), packet.is_sent);
            let checksum = crc32fast::hash(format!("{:?}", packet.row).as_bytes());
            message.readings = vec![Reading::Row(packet.row.iter().cloned().map(Some).collect())];
            message.receipt = Some(Receipt::new(packet.id, checksum, self.serial, is_resent));
            message.is_queued = self.is_catching_up;
            packet.is_sent = true;
            self.repeats += usize::from(!site.receive(now, &packet.source.into(), message));
            self.read.push_back((self.serial, site.journal.store().barrier()));
        }
    }
}
