//! Matches a device's messages to what awaits them, without any I/O.

use std::collections::{HashMap, VecDeque};
use std::{io, mem};

use coap_lite::{CoapOption, MessageType, Packet};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::{Signal, Token};
use crate::message;

/// How many of the device's messages are remembered, to tell their duplicates.
const REMEMBERED: usize = 256;

#[derive(Default)]
pub struct State {
    pub last_id: u16,
    pub ids_used: u32,
    pub slots: HashMap<Token, Slot>,
    /// The id, token and Observe value of the device's latest messages.
    pub remembered: VecDeque<(u16, Token, Option<u32>)>,
    /// When a confirmable message last left, if nothing has been heard since.
    pub unanswered_at: Option<Instant>,
    /// The one request that an ICMP error could now be about.
    pub suspect: Option<Token>,
    pub is_doubted: bool,
    /// What ended this peer. It never works again.
    pub error: Option<io::Error>,
}

pub struct Slot {
    pub inbox: mpsc::Sender<Signal>,
    /// The id of the request that awaits its ACK.
    pub request: Option<u16>,
    pub overflow: u64,
}

impl State {
    /// Hands a message to whatever awaits it, and tells what to reply.
    pub fn receive(&mut self, packet: Packet) -> Option<MessageType> {
        self.unanswered_at = None;
        if mem::take(&mut self.is_doubted) {
            self.slots.values().for_each(|slot| _ = slot.inbox.try_send(Signal::Revived));
        }
        match packet.header.get_type() {
            MessageType::Acknowledgement | MessageType::Reset => {
                self.receive_reply(packet);
                None
            }
            kind => match self.accept(packet) {
                true => (kind == MessageType::Confirmable).then_some(MessageType::Acknowledgement),
                // This is also how an observation is cancelled.
                false => Some(MessageType::Reset),
            },
        }
    }

    fn receive_reply(&mut self, packet: Packet) {
        let id = Some(packet.header.message_id);
        let Some((token, slot)) = self.slots.iter_mut().find(|(_, slot)| slot.request == id) else {
            return;
        };
        let signal = match packet.header.get_type() {
            MessageType::Reset => Signal::Reset,
            _ if !message::is_response(&packet) => Signal::Acknowledged,
            _ if packet.get_token() == token => Signal::Piggybacked(packet),
            _ => return,
        };
        slot.request = None;
        slot.deliver(signal);
    }

    /// Whether a message is a response that is, or was, awaited.
    fn accept(&mut self, packet: Packet) -> bool {
        let Some(token) = token_of(&packet).filter(|_| message::is_response(&packet)) else {
            return false;
        };
        // A restarted device reuses ids, so an id alone does not make a duplicate.
        let mark = (packet.header.message_id, token, message::number(&packet, CoapOption::Observe));
        if self.remembered.contains(&mark) {
            return true;
        }
        let Some(slot) = self.slots.get_mut(&token) else { return false };
        slot.deliver(Signal::Separate(packet));
        self.remembered.truncate(REMEMBERED - 1);
        self.remembered.push_front(mark);
        true
    }
}

impl Slot {
    fn deliver(&mut self, signal: Signal) {
        self.overflow += u64::from(self.inbox.try_send(signal).is_err());
    }
}

pub fn token_of(packet: &Packet) -> Option<Token> {
    packet.get_token().try_into().ok()
}
