//! Answers to HTTP's Basic and Digest challenges (RFC 7617 and 7616). It does no I/O.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use http_auth::{ChallengeParser, ChallengeRef};
use md5::{Digest as _, Md5};
use sha2::Sha256;
use transom_sdk::Text;

/// An account on a camera.
#[derive(Clone)]
pub struct Login {
    /// Its name.
    pub user: Text,
    /// Its password.
    pub password: Text,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Challenge {
    Basic,
    Digest(Digest),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Digest {
    realm: String,
    nonce: String,
    opaque: Option<String>,
    algorithm: String,
    has_qop: bool,
    uses: u32,
}

impl Challenge {
    /// The first Digest challenge that can be met, or else Basic, which gives the password away.
    pub fn best_of<'a>(headers: impl Iterator<Item = &'a str>) -> Option<Self> {
        let offered: Vec<_> =
            headers.flat_map(|header| ChallengeParser::new(header).map_while(Result::ok)).collect();
        let of = |scheme| offered.iter().filter(move |it| it.scheme.eq_ignore_ascii_case(scheme));
        (of("Digest").find_map(Digest::new).map(Self::Digest))
            .or_else(|| of("Basic").next().map(|_| Self::Basic))
    }

    /// The `Authorization` for one request. `cnonce` must be fresh.
    pub fn answer(&mut self, login: &Login, method: &str, uri: &str, cnonce: &str) -> String {
        match self {
            Self::Basic => {
                format!("Basic {}", BASE64.encode(format!("{}:{}", login.user, login.password)))
            }
            Self::Digest(digest) => digest.answer(login, method, uri, cnonce),
        }
    }
}

impl Digest {
    fn new(challenge: &ChallengeRef) -> Option<Self> {
        let get = |name: &str| {
            let found = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let algorithm = get("algorithm").unwrap_or_else(|| "MD5".into());
        let qop = get("qop");
        let is_known =
            ["MD5", "SHA-256"].iter().any(|known| known.eq_ignore_ascii_case(&algorithm))
                && qop.as_ref().is_none_or(|qop| qop.split(',').any(|kind| kind.trim() == "auth"));
        let (realm, nonce, opaque) = (get("realm")?, get("nonce")?, get("opaque"));
        is_known.then(|| Self { realm, nonce, opaque, algorithm, has_qop: qop.is_some(), uses: 0 })
    }

    fn answer(&mut self, login: &Login, method: &str, uri: &str, cnonce: &str) -> String {
        self.uses = self.uses.wrapping_add(1);
        let Self { realm, nonce, algorithm, uses, .. } = &*self;
        let hash = |text: String| match algorithm.eq_ignore_ascii_case("MD5") {
            true => hex::encode(Md5::digest(text)),
            false => hex::encode(Sha256::digest(text)),
        };
        let secret = hash(format!("{}:{realm}:{}", login.user, login.password));
        let request = hash(format!("{method}:{uri}"));
        let counted = if self.has_qop { format!("{uses:08x}:{cnonce}:auth:") } else { "".into() };
        let response = hash(format!("{secret}:{nonce}:{counted}{request}"));

        let quoted = |name: &str, value: &str| {
            format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\""))
        };
        let mut fields = vec![
            quoted("username", &login.user),
            quoted("realm", realm),
            quoted("nonce", nonce),
            quoted("uri", uri),
            format!("algorithm={algorithm}"),
            quoted("response", &response),
        ];
        if self.has_qop {
            fields.extend([format!("qop=auth, nc={uses:08x}"), quoted("cnonce", cnonce)]);
        }
        fields.extend(self.opaque.iter().map(|opaque| quoted("opaque", opaque)));
        format!("Digest {}", fields.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The examples of RFC 7616, section 3.9.1.
    #[test]
    fn digests_are_those_of_the_rfc() {
        let login = Login { user: "Mufasa".into(), password: "Circle of Life".into() };
        for (algorithm, response) in [
            ("MD5", "8ca523f5e9506fed4657c9700eebdbec"),
            ("SHA-256", "753927fa0e85d155564e2e272a28d1802ca10daf4496794697cf8db5856cb6c1"),
        ] {
            let digest = format!(
                r#"Digest realm="http-auth@example.org", qop="auth, auth-int", algorithm={algorithm},
                   nonce="7ypf/xlj9XXwfDPEoM4URrv/xwf94BcCAzFZH4GiTo0v""#
            )
            .replace('\n', "");
            let offered = [r#"Basic realm="x""#, &digest];
            let mut challenge = Challenge::best_of(offered.into_iter()).unwrap();
            let cnonce = "f2/wE4q74E6zIJEtWaHKaf5wv/H5QzzpXusqGemxURZJ";
            let answer = challenge.answer(&login, "GET", "/dir/index.html", cnonce);
            assert!(answer.contains(response), "{answer}");
        }
    }

    #[test]
    fn basic_is_the_last_resort() {
        let login = Login { user: "Aladdin".into(), password: "open sesame".into() };
        let offered = [r#"Digest realm="x", nonce="y", algorithm=ROT13, Basic realm="x""#];
        let answer = Challenge::best_of(offered.into_iter()).unwrap().answer(&login, "", "", "");
        assert_eq!(answer, "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==");
        assert_eq!(Challenge::best_of(["Bearer", "\0"].into_iter()), None);
    }
}
