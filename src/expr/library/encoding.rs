use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_NO_PAD_INDIFFERENT};
use md5::Md5;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha384, Sha512};
use transom_sdk::Blob;

use super::argument::{FromText, keyword, text_argument};
use super::function::functions;
use crate::expr::outcome::{Outcome, fault, quoted};

/// All but RFC 3986's unreserved characters.
const ESCAPED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

functions! {
    /// Bytes as `base64`, `base64url` or `hex`.
    "encode", "encode('door', 'base64')" => "ZG9vcg==" {
        (bytes: &[u8], format: Format) -> String { format.encode(bytes) }
    }

    /// The bytes that a text in one of those formats stands for.
    "decode", "length(decode('01ff', 'hex'))" => "2" {
        (text: &str, format: Format) -> Vec<u8> {
            format.decode(text).ok_or_else(|| fault(format!("{} is malformed", quoted(text))))?
        }
    }

    /// Reads bytes as `UTF8` or `LATIN1`.
    "convert_from", "convert_from(decode('b043', 'hex'), 'LATIN1')" => "°C" {
        (bytes: &[u8], charset: Charset = Charset::Utf8) -> String { charset.read(bytes)? }
    }

    /// Writes a text as `UTF8` or `LATIN1`.
    "convert_to", "encode(convert_to('°C', 'UTF8'), 'hex')" => "c2b043" {
        (text: &str, charset: Charset = Charset::Utf8) -> Vec<u8> { charset.write(text)? }
    }

    /// Escapes a text to be one part of a URL.
    "url_encode", "url_encode('hall 2/b')" => "hall%202%2Fb" {
        (text: &str) -> String { utf8_percent_encode(text, ESCAPED_IN_URLS).collect() }
    }

    /// Undoes the `%` escapes of a URL.
    "url_decode", "url_decode('hall%202')" => "hall 2" {
        (text: &str) -> String {
            Charset::Utf8.read(&percent_decode_str(text).collect::<Vec<_>>())?
        }
    }

    /// What a BLOB holds, as told from its first bytes.
    "media_type", "media_type(decode('ffd8ff', 'hex'))" => "image/jpeg" {
        (blob: &Blob) -> &str { blob.media_type() }
    }

    /// The CRC-32 checksum.
    "crc32", "crc32('123456789')" => "3421780262" {
        (bytes: &[u8]) -> i64 { crc32fast::hash(bytes).into() }
    }

    /// The MD5 hash. This and the other hashes are given in hexadecimal.
    "md5", "left(md5('abc'), 8)" => "90015098" { (bytes: &[u8]) -> String { hash::<Md5>(bytes) } }

    /// The SHA-1 hash.
    "sha1", "left(sha1('abc'), 8)" => "a9993e36" {
        (bytes: &[u8]) -> String { hash::<Sha1>(bytes) }
    }

    /// The SHA-256 hash, which is also a BLOB's name.
    "sha256", "left(sha256('abc'), 8)" => "ba7816bf" {
        (text: &str) -> String { hash::<Sha256>(text.as_bytes()) }
        (blob: &Blob) -> String { blob.digest().to_string() }
    }

    /// The SHA-384 hash.
    "sha384", "left(sha384('abc'), 8)" => "cb00753f" {
        (bytes: &[u8]) -> String { hash::<Sha384>(bytes) }
    }

    /// The SHA-512 hash.
    "sha512", "left(sha512('abc'), 8)" => "ddaf35a1" {
        (bytes: &[u8]) -> String { hash::<Sha512>(bytes) }
    }
}

fn hash<D: Digest>(bytes: &[u8]) -> String {
    hex::encode(D::digest(bytes))
}

#[derive(Clone, Copy)]
enum Format {
    Base64,
    Base64Url,
    Hex,
}

text_argument!(Format);

impl FromText<'_> for Format {
    fn parse(name: &str) -> Outcome<Self> {
        let known = [("base64", Self::Base64), ("base64url", Self::Base64Url), ("hex", Self::Hex)];
        keyword(name, "format", &known)
    }
}

impl Format {
    fn encode(self, bytes: &[u8]) -> String {
        match self {
            Self::Base64 => STANDARD_PAD_INDIFFERENT.encode(bytes),
            Self::Base64Url => URL_SAFE_NO_PAD_INDIFFERENT.encode(bytes),
            Self::Hex => hex::encode(bytes),
        }
    }

    fn decode(self, text: &str) -> Option<Vec<u8>> {
        let text: String = text.split_ascii_whitespace().collect();
        match self {
            Self::Base64 => STANDARD_PAD_INDIFFERENT.decode(text).ok(),
            Self::Base64Url => URL_SAFE_NO_PAD_INDIFFERENT.decode(text).ok(),
            Self::Hex => hex::decode(text).ok(),
        }
    }
}

#[derive(Clone, Copy)]
enum Charset {
    Utf8,
    Latin1,
}

text_argument!(Charset);

impl FromText<'_> for Charset {
    fn parse(name: &str) -> Outcome<Self> {
        let known = [("UTF8", Self::Utf8), ("UTF-8", Self::Utf8), ("LATIN1", Self::Latin1)];
        keyword(name, "character set", &known)
    }
}

impl Charset {
    fn read(self, bytes: &[u8]) -> Outcome<String> {
        match self {
            Self::Utf8 => str::from_utf8(bytes).map(str::to_owned).map_err(fault),
            Self::Latin1 => Ok(bytes.iter().copied().map(char::from).collect()),
        }
    }

    fn write(self, text: &str) -> Outcome<Vec<u8>> {
        let latin1 = |c: char| u8::try_from(c).map_err(|_| fault(format!("{c:?} is not LATIN1")));
        match self {
            Self::Utf8 => Ok(text.into()),
            Self::Latin1 => text.chars().map(latin1).collect(),
        }
    }
}
