//! Who may use the embedded broker.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::str::FromStr;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::digest::{SHA512, digest};
use ring::pbkdf2;
use subtle::ConstantTimeEq;
use transom_sdk::Error;

/// The users of a password file: `user:password` on each line, plain or as `mosquitto_passwd`
/// hashes it.
#[derive(Clone)]
pub struct Passwords(HashMap<String, Secret>);

#[derive(Clone)]
enum Secret {
    Sha512 { salt: Vec<u8>, hash: Vec<u8> },
    Pbkdf2 { rounds: NonZeroU32, salt: Vec<u8>, hash: Vec<u8> },
}

impl Passwords {
    pub(super) fn add(&mut self, user: &str, password: &str) {
        self.0.insert(user.to_owned(), Secret::plain(password));
    }

    pub(super) fn verify(&self, user: &str, password: &[u8]) -> bool {
        self.0.get(user).is_some_and(|secret| match secret {
            Secret::Sha512 { salt, hash } => {
                digest(&SHA512, &[password, salt].concat()).as_ref().ct_eq(hash).into()
            }
            Secret::Pbkdf2 { rounds, salt, hash } => {
                pbkdf2::verify(pbkdf2::PBKDF2_HMAC_SHA512, *rounds, salt, password, hash).is_ok()
            }
        })
    }
}

/// No line is quoted, since it holds a password.
impl FromStr for Passwords {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut users = HashMap::new();
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let lines = text.split(['\r', '\n']).map(str::trim).zip(1..);
        for (line, number) in lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
            let fault = |why| Error::new(format!("line {number}: {why}"));
            let parts = line.split_once(':').map(|(user, secret)| (user.trim(), secret.trim()));
            let parts = parts.filter(|(user, secret)| !user.is_empty() && !secret.is_empty());
            let (user, secret) = parts.ok_or_else(|| fault("expected USER:PASSWORD"))?;
            let secret = Secret::parse(secret);
            let secret = secret.ok_or_else(|| fault("a hash must be Mosquitto's $6$ or $7$"))?;
            if users.insert(user.to_owned(), secret).is_some() {
                return Err(fault("this user has a line already"));
            }
        }
        if users.is_empty() { Err(Error::new("it names no user")) } else { Ok(Self(users)) }
    }
}

impl Secret {
    fn plain(password: &str) -> Self {
        Self::Sha512 {
            salt: Vec::new(),
            hash: digest(&SHA512, password.as_bytes()).as_ref().into(),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let bytes = |text| BASE64.decode(text).ok().filter(|bytes| !bytes.is_empty());
        Some(match text.split('$').collect::<Vec<_>>()[..] {
            ["", "6", salt, hash] => Self::Sha512 { salt: bytes(salt)?, hash: bytes(hash)? },
            ["", "7", rounds, salt, hash] => Self::Pbkdf2 {
                rounds: rounds.parse().ok()?,
                salt: bytes(salt)?,
                hash: bytes(hash)?,
            },
            // Another kind of hash must not pass for a password that anyone who saw it could give.
            ["", _, _, _, ..] => return None,
            _ => Self::plain(text),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_and_hashed_passwords_admit_their_own_user_only() {
        let text = "\u{feff}# devices\r\nplain:se:$ame\r\n\n\
            old:$6$SHQPD/KGjcV8Sdw4$G1K7ZXEcGa8iqrSSjfdzHiMBGBiZy/v5VGBX0cjUXeVaZrQv17hzfWM8aJ80Mcfiu+PQ+pjEvofffXTctTjqEg==\n\
            new:$7$101$Iua4y3vWEFkjgMla$27AXC1I3Uxe5+khXRhhb5GPz2tuksgSbvMDswZqb3cGje+hKea12f+IZ8VcDEmF3ecLHB9mIvTsEvjjpjvD/6A==";
        let passwords: Passwords = text.parse().unwrap();
        for (user, password) in [("plain", "se:$ame"), ("old", "sesame"), ("new", "sesame")] {
            assert!(passwords.verify(user, password.as_bytes()), "{user}");
            assert!(
                !passwords.verify(user, b"") && !passwords.verify("other", password.as_bytes())
            );
        }
    }

    #[test]
    fn a_mistake_is_named_by_its_line_and_not_quoted() {
        for (text, expected) in [
            ("a:b\nhunter2", "line 2: expected USER:PASSWORD"),
            ("a:b\rc:d\r\nhunter2", "line 3: expected USER:PASSWORD"),
            ("a:", "line 1: expected USER:PASSWORD"),
            ("a:b\na:c", "line 2: this user has a line already"),
            ("a:$2b$10$hunter2", "line 1: a hash must be Mosquitto's $6$ or $7$"),
            ("# nobody", "it names no user"),
        ] {
            assert_eq!(text.parse::<Passwords>().err().unwrap().to_string(), expected);
        }
    }
}
