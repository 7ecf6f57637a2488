//! Checks a WS-Security UsernameToken.

use std::collections::VecDeque;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use jiff::Timestamp;
use parking_lot::Mutex;
use roxmltree::Node;
use sha1::{Digest, Sha1};

use super::element;
use crate::Login;

const SECURITY: &str =
    "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd";
const UTILITY: &str =
    "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-utility-1.0.xsd";
const MOST_SECONDS_OFF: i64 = 60;
const NONCES_KEPT: usize = 1024;

/// What a login is worth.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Good,
    WrongPassword,
    /// It is missing, stale or replayed.
    Unusable,
}

/// The nonces of the latest tokens, which are good only once.
#[derive(Default)]
pub struct Nonces(Mutex<VecDeque<Vec<u8>>>);

impl Nonces {
    pub fn judge(&self, message: Node, login: &Login, now: Timestamp) -> Verdict {
        self.judge_token(message, login, now).unwrap_or(Verdict::Unusable)
    }

    fn judge_token(&self, message: Node, login: &Login, now: Timestamp) -> Option<Verdict> {
        let token = element(message, SECURITY, "UsernameToken")?;
        let text = |namespace, name| element(token, namespace, name)?.text();
        let (nonce, created) =
            (BASE64.decode(text(SECURITY, "Nonce")?).ok()?, text(UTILITY, "Created")?);
        let digest =
            Sha1::new().chain_update(&nonce).chain_update(created).chain_update(&login.password);
        let age = now.as_second() - created.parse::<Timestamp>().ok()?.as_second();

        if text(SECURITY, "Username")? != login.user
            || text(SECURITY, "Password")? != BASE64.encode(digest.finalize())
        {
            return Some(Verdict::WrongPassword);
        }
        let mut seen = self.0.lock();
        let is_fresh = age.abs() <= MOST_SECONDS_OFF && !seen.contains(&nonce);
        seen.push_front(nonce);
        seen.truncate(NONCES_KEPT);
        is_fresh.then_some(Verdict::Good)
    }
}
