use super::argument::{FromText, keyword, text_argument};
use super::function::functions;
use crate::expr::outcome::{Outcome, fault, overflow, quoted};

functions! {
    /// The bits set in both.
    "&" | "bitand", "12 & 10" => "8" { (a: i64, b: i64) -> i64 { a & b } }

    /// The bits set in either.
    "|" | "bitor", "12 | 10" => "14" { (a: i64, b: i64) -> i64 { a | b } }

    /// The bits set in only one.
    "#" | "bitxor", "12 # 10" => "6" { (a: i64, b: i64) -> i64 { a ^ b } }

    /// Shifts left by 0 to 63 bits.
    "<<", "1 << 4" => "16" { (n: i64, bits: i64) -> i64 { n << bit_number(bits)? } }

    /// Shifts right by 0 to 63 bits, keeping the sign.
    ">>", "-16 >> 2" => "-4" { (n: i64, bits: i64) -> i64 { n >> bit_number(bits)? } }

    /// Flips every bit.
    "bitnot", "bitnot(5)" => "-6" { (n: i64) -> i64 { !n } }

    /// How many bits are set.
    "bit_count", "bit_count(11)" => "3" {
        (n: i64) -> i64 { n.count_ones().into() }
        (bytes: &[u8]) -> usize { bytes.iter().map(|byte| byte.count_ones() as usize).sum() }
    }

    /// A bit, counted from 0 at the least significant one of the number or of the first byte.
    "get_bit", "get_bit(4, 2)" => "1" {
        (n: i64, index: i64) -> i64 { (n >> bit_number(index)?) & 1 }
        (bytes: &[u8], index: i64) -> i64 { (byte(bytes, index >> 3)? >> (index & 7)) & 1 }
    }

    /// A byte, counted from 0.
    "get_byte", "get_byte(decode('01ff', 'hex'), 1)" => "255" {
        (bytes: &[u8], index: i64) -> i64 { byte(bytes, index)? }
    }

    /// The signed integer in 1 to 8 bytes from `start`, which counts from 0. Their `order` is `big`,
    /// with the most significant first, unless it says `little`.
    "get_int", "get_int(x'01ff9c', 1, 2)" => "-100" {
        (bytes: &[u8], start: i64, length: i64, order: ByteOrder = ByteOrder::Big) -> i64 {
            let bits = order.read(bytes, start, length)?;
            let spare = 64 - 8 * length;
            (bits << spare).cast_signed() >> spare
        }
    }

    /// The same with no sign.
    "get_uint", "get_uint(x'01ff9c', 1, 2, 'little')" => "40191" {
        (bytes: &[u8], start: i64, length: i64, order: ByteOrder = ByteOrder::Big) -> i64 {
            order.read(bytes, start, length)?.try_into().map_err(|_| overflow())?
        }
    }

    /// The IEEE 754 number in 4 or 8 bytes. NaN and the infinities are NULL.
    "get_float", "get_float(x'41aa6666', 0, 4)" => "21.3" {
        (bytes: &[u8], start: i64, length: i64, order: ByteOrder = ByteOrder::Big) -> Option<f64> {
            let bits = order.read(bytes, start, length)?;
            match length {
                // By way of its shortest decimal, or 21.3 would be 21.299999237060547.
                4 => f32::from_bits(bits as u32).to_string().parse().ok(),
                8 => Some(f64::from_bits(bits)),
                _ => return Err(fault(format!("a float has 4 or 8 bytes, and not {length}"))),
            }
            .filter(|x| x.is_finite())
        }
    }

    /// A number in hexadecimal. A negative one is in two's complement.
    "to_hex", "to_hex(255)" => "ff" { (n: i64) -> String { format!("{n:x}") } }

    /// A number in binary.
    "to_bin", "to_bin(10)" => "1010" { (n: i64) -> String { format!("{n:b}") } }

    /// Reads up to 16 hexadecimal digits, with or without `0x`.
    "from_hex", "from_hex('0x1F')" => "31" {
        (text: &str) -> i64 {
            let digits = ["0x", "0X"].into_iter().find_map(|prefix| text.strip_prefix(prefix));
            u64::from_str_radix(digits.unwrap_or(text), 16)
                .map_err(|_| fault(format!("{} is not a hexadecimal number", quoted(text))))?
                .cast_signed()
        }
    }
}

#[derive(Clone, Copy)]
enum ByteOrder {
    Big,
    Little,
}

text_argument!(ByteOrder);

impl FromText<'_> for ByteOrder {
    fn parse(name: &str) -> Outcome<Self> {
        keyword(name, "byte order", &[("big", Self::Big), ("little", Self::Little)])
    }
}

impl ByteOrder {
    fn read(self, bytes: &[u8], start: i64, length: i64) -> Outcome<u64> {
        if !(1..=8).contains(&length) {
            return Err(fault(format!("a number has 1 to 8 bytes, and not {length}")));
        }
        (0..length).try_fold(0, |bits, place| {
            let weight = if let Self::Little = self { place } else { length - 1 - place };
            Ok(bits | byte(bytes, start.saturating_add(place))?.cast_unsigned() << (8 * weight))
        })
    }
}

fn bit_number(n: i64) -> Outcome<i64> {
    if (0..64).contains(&n) { Ok(n) } else { Err(fault(format!("bit {n} is not from 0 to 63"))) }
}

fn byte(bytes: &[u8], index: i64) -> Outcome<i64> {
    let found = usize::try_from(index).ok().and_then(|index| bytes.get(index));
    found.map(|&byte| byte.into()).ok_or_else(|| fault(format!("there is no byte {index}")))
}
