//! Finds passwords that were typed into a statement, so that showing it does not show them.
//!
//! This goes by the look of the text, since a statement with a syntax error has no tree.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

/// The value of an option such as `password` or `api_key`, or the password in a URL.
static SECRET: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let option = r#"(?:password|token|secret|psk|psk_hex|_key)"?\s*=\s*'((?:[^'\n]|'')+)"#;
    let url = r"://[^\s/:']*:((?:[^\s/']|'')+)@";
    Regex::new(&format!("(?i){option}|{url}")).ok()
});

fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    let matches = SECRET.iter().flat_map(|pattern| pattern.captures_iter(text));
    matches.filter_map(|groups| Some(groups.get(1).or(groups.get(2))?.range()))
}

/// `text` with `***` for each secret.
pub fn hide(text: &str) -> String {
    replace(text, |_| 3)
}

/// `text` with a star for each byte of a secret, so that spans still fit.
pub(super) fn blank_out(text: &str) -> String {
    replace(text, |length| length)
}

fn replace(text: &str, stars: impl Fn(usize) -> usize) -> String {
    let (mut shown, mut done) = (String::with_capacity(text.len()), 0);
    for secret in find(text) {
        shown.push_str(&text[done..secret.start]);
        shown.extend(std::iter::repeat_n('*', stars(secret.len())));
        done = secret.end;
    }
    shown + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_passwords_are_hidden_and_nothing_else_is() {
        for (text, shown) in [
            ("user = 'me', PASSWORD='it''s é'", "user = 'me', PASSWORD='***'"),
            ("api_key = 'k', token = 'cut short", "api_key = '***', token = '***"),
            ("url = 'mqtt://me:p@ss@host:1883/a@b'", "url = 'mqtt://me:***@host:1883/a@b'"),
            ("psk_identity = 'me', psk_hex = '0a'", "psk_identity = 'me', psk_hex = '***'"),
            ("url = 'http://host:80/a@b'", "url = 'http://host:80/a@b'"),
            ("password = env('PASSWORD')", "password = env('PASSWORD')"),
        ] {
            assert_eq!(hide(text), shown);
            assert_eq!(blank_out(text).len(), text.len());
        }
    }
}
