//! Finds the secrets that were typed into a statement, so that they are neither shown nor stored.
//!
//! This goes by the look of the text, since a statement with a syntax error has no tree.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Match, Regex, RegexBuilder};

/// In each, the one group is the secret.
const PATTERNS: &[&str] = &[
    // The value of an option such as `password` or `api_key`, or of a header such as `X-Api-Key`.
    r#"(?:password|token|secret|psk|psk_hex|_key|apikey)"?\s*=\s*e?'((?:[^']|'')+)"#,
    r#"header\."?[\w-]*(?:auth|cookie|key|password|secret|signature|token)[\w-]*"?\s*=\s*e?'((?:[^']|'')+)"#,
    r"(?:password|token|secret|psk|psk_hex|_key|apikey)\s*=\s*\$\w*\$([^$]+)",
    r"PRIVATE KEY-----([^']+)",
    // The password in a URL.
    r"://[^\s/:']*:((?:[^\s/']|'')+)@",
    // The same with a `/` in it, unless that follows what may be a port.
    r"://[^\s/:'@\[]*:((?:/|\d*[^0-9\s/'@{])(?:[^\s'@]|'')*(?:@[^\s/'@]*)*)@",
    // The password among the keywords of a connection to PostgreSQL.
    r#"\b(?:dbname|host|user)=[^\n'"]*?\spassword=((?:[^\s'"]|'')(?:[^\s']|'')*)"#,
    // A parameter of a query or a form, or a member of JSON, unless a template fills it in.
    r"[?&'][\w.-]*(?:password|passwd|pwd|secret|token|api_?key|[_.-]key)=((?:[^\s&'{]|'')(?:[^\s&']|'')*)",
    r"[?&](?:auth|key|pass|sig|signature)=((?:[^\s&'{]|'')(?:[^\s&']|'')*)",
    r#""[\w-]*(?:password|secret|token|api_?key)"\s*:\s*"([^"'{][^"']*)"#,
    r#""[\w-]*(?:password|secret|token|api_?key)"\s*:\s*(\d+)"#,
    // An element or an attribute of XML, likewise.
    r"<[\w:.-]*(?:password|passwd|pwd|secret|token|api[_-]?key)(?:\s[^<>']*)?>\s*(?:<!\[CDATA\[)?((?:[^\s<'{]|'')(?:[^<']|'')*)",
    r#"<[^<>']*\s[\w:.-]*(?:password|passwd|pwd|secret|token|api[_-]?key)="([^"'{][^"']*)"#,
    // The token in the path of Telegram's API.
    r"/bot\d+:([\w-]+)",
];

struct Patterns {
    secrets: Vec<Regex>,
    /// The path and the query of a URL, and a word in them that may be a key.
    url: Regex,
    long_word: Regex,
    /// A list of options, and a secret in it whose single quotes were forgotten. Elsewhere the same
    /// words compare two columns.
    options: Regex,
    unquoted: Regex,
}

static COMPILED: LazyLock<Option<Patterns>> = LazyLock::new(|| {
    // Unicode's classes would make these large, and no word that they look for needs them.
    let compile = |pattern: &str| {
        let ascii = pattern.replace(r"\w", "[0-9a-z_]").replace(r"\d", "[0-9]");
        RegexBuilder::new(&ascii).case_insensitive(true).build().ok()
    };
    Some(Patterns {
        secrets: PATTERNS.iter().copied().map(compile).collect::<Option<_>>()?,
        url: compile(r"https?://[^\s/']*(/[^\s']+)")?,
        long_word: compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-z]{20,}")?,
        options: compile(r"(?:with|set)\s*\(((?:'[^']*'|[^;'])*)")?,
        unquoted: compile(
            r#"(?:password|token|secret|psk|psk_hex|_key|apikey|header\."?[\w-]*(?:auth|cookie|key|signature)[\w-]*)"?\s*=\s*("[^"]*"|[^\s,;()'${][^\s,;()']*)(?:\s*[,;)]|\s+[^\s(]|\s*$)"#,
        )?,
    })
});

/// Where the secrets are, in order. They may overlap.
pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    let Some(Patterns { secrets, url, long_word, options, unquoted }) = &*COMPILED else {
        return Vec::new();
    };
    let groups = |pattern: &'static Regex| pattern.captures_iter(text).filter_map(|it| it.get(1));
    let mut found: Vec<_> = secrets.iter().flat_map(groups).map(|it| it.range()).collect();
    for path in groups(url) {
        let keys = long_word.find_iter(path.as_str()).filter(|word| is_random(word.as_str()));
        found.extend(keys.map(|key| within(path, key)));
    }
    for list in groups(options) {
        let values = unquoted.captures_iter(list.as_str()).filter_map(|it| it.get(1));
        found.extend(values.map(|value| within(list, value)));
    }
    found.sort_by_key(|secret| secret.start);
    found
}

/// Where in the whole text `inner` is, which was found in `outer`.
fn within(outer: Match<'_>, inner: Match<'_>) -> Range<usize> {
    outer.start() + inner.start()..outer.start() + inner.end()
}

/// Whether a long word looks like a webhook's key, and not like a name or a number.
fn is_random(word: &str) -> bool {
    let pairs = word.as_bytes().windows(2);
    pairs.filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit()).count() >= 2
}

/// `text` with `***` for each secret.
pub fn hide(text: &str) -> String {
    replace(text, |_| "***".to_owned())
}

/// `text` with a star for each byte of a secret, so that spans and lines still fit.
pub(super) fn blank_out(text: &str) -> String {
    replace(text, |secret| secret.bytes().map(|it| if it == b'\n' { '\n' } else { '*' }).collect())
}

fn replace(text: &str, cover: impl Fn(&str) -> String) -> String {
    let (mut shown, mut done) = (String::with_capacity(text.len()), 0);
    let mut secrets = find(text).into_iter().peekable();
    while let Some(mut secret) = secrets.next() {
        while let Some(next) = secrets.next_if(|next| next.start <= secret.end) {
            secret.end = secret.end.max(next.end);
        }
        shown.extend([&text[done..secret.start], &cover(&text[secret.clone()])]);
        done = secret.end;
    }
    shown + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_secrets_are_hidden() {
        for (text, shown) in [
            ("user = 'me', PASSWORD='it''s é'", "user = 'me', PASSWORD='***'"),
            ("api_key = 'k', token = 'cut short", "api_key = '***', token = '***"),
            ("url = 'mqtt://me:p@ss@host:1883/a@b'", "url = 'mqtt://me:***@host:1883/a@b'"),
            ("psk_identity = 'me', psk_hex = '0a'", "psk_identity = 'me', psk_hex = '***'"),
            ("password = $x$a'b$x$, token = E'\\x41'", "password = $x$***$x$, token = E'***'"),
            (r#"header."X-Api-Key" = 'k'"#, r#"header."X-Api-Key" = '***'"#),
            ("header.Authorization = 'Bearer k'", "header.Authorization = '***'"),
            ("key = '-----BEGIN PRIVATE KEY-----\nk\n'", "key = '-----BEGIN PRIVATE KEY-----***'"),
            ("url = 'http://h/b?n=1&api_key=k&x=2'", "url = 'http://h/b?n=1&api_key=***&x=2'"),
            ("url = 'host=db password=k port=1'", "url = 'host=db password=*** port=1'"),
            ("f.path = '/cgi?pwd=k&sig=l'", "f.path = '/cgi?pwd=***&sig=***'"),
            ("payload = 'token=k&text={text}'", "payload = 'token=***&text={text}'"),
            (r#"payload = '{"token": "k"}'"#, r#"payload = '{"token": "***"}'"#),
            ("url = 'https://h/bot12:A-b_c/send'", "url = 'https://h/bot12:***/send'"),
            ("url = 'https://h/T01/aB3dEf6hIj9kLmN0pQrStUvW'", "url = 'https://h/T01/***'"),
            ("url = 'https://h/0a1b2c3d-0a1b-4c3d-8a1b-0a1b2c3d4e5f'", "url = 'https://h/***'"),
            ("token = 'http://a:b@c?key=d'", "token = '***'"),
            ("WITH (password=7788, token = a-b)", "WITH (password=***, token = ***)"),
            (r#"SET (secret = "a b" oops, psk = k"#, "SET (secret = *** oops, psk = ***"),
            ("url = 'http://me:1a/b@host:80/a@b'", "url = 'http://me:***@host:80/a@b'"),
            ("url = 'http://me:/a@b@host'", "url = 'http://me:***@host'"),
            (r#"payload = '{"password": 1234}'"#, r#"payload = '{"password": ***}'"#),
            ("'<r><password>it''s</password></r>'", "'<r><password>***</password></r>'"),
            (
                r#"'<w:Password Type="t">k</w:Password>'"#,
                r#"'<w:Password Type="t">***</w:Password>'"#,
            ),
            (r#"'<login user="me" password="k"/>'"#, r#"'<login user="me" password="***"/>'"#),
        ] {
            assert_eq!(hide(text), shown);
            let blanked = blank_out(text);
            assert_eq!(
                (blanked.len(), blanked.lines().count()),
                (text.len(), text.lines().count())
            );
        }
    }

    #[test]
    fn nothing_else_is() {
        for text in [
            "url = 'http://host:80/a@b'",
            "password = env('PASSWORD')",
            "url = 'http://h/building-a-floor-2-room-14/getCurrentTemperature2?monkey=1'",
            "payload = 'token={token}', match = 'key=1', header.Priority = 'high'",
            "WHERE key = 'a'",
            "WITH (password = env('A'), token = file ('b')); SELECT 1 WHERE a.room_key = b.room_key",
            "payload = '<UsernameToken> <token>{token}</token></UsernameToken>'",
            "url = 'http://[fe80::a]:80/a@b'",
        ] {
            assert_eq!(hide(text), text);
        }
    }
}
