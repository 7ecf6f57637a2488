//! The addresses of values and of devices.

use std::fmt;
use std::str::FromStr;

use transom_sdk::{Error, excerpt};

/// Where a value is sent. It is shown in three levels, however it was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupAddress(pub u16);

impl FromStr for GroupAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let widths: &[u32] = match text.matches('/').count() {
            0 => &[16],
            1 => &[5, 11],
            _ => &[5, 3, 8],
        };
        // Zero is the address of broadcasts.
        pack(text, '/', widths).filter(|&bits| bits > 0).map(Self).ok_or_else(|| {
            Error::new(format!("`{}` is not a group address from 0/0/1 to 31/7/255", excerpt(text)))
        })
    }
}

impl fmt::Display for GroupAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.0 >> 11, self.0 >> 8 & 7, self.0 & 0xFF)
    }
}

/// Names a device, as the sender of a telegram.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct IndividualAddress(pub u16);

impl FromStr for IndividualAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bits = pack(text, '.', &[4, 4, 8]).filter(|&bits| bits > 0);
        bits.map(Self).ok_or("expected an individual address from 0.0.1 to 15.15.255")
    }
}

impl fmt::Display for IndividualAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0 >> 12, self.0 >> 8 & 15, self.0 & 0xFF)
    }
}

/// Joins the levels of `text`, if each fits in its number of bits.
fn pack(text: &str, separator: char, widths: &[u32]) -> Option<u16> {
    let mut levels = text.split(separator);
    let bits = widths.iter().try_fold(0_u32, |bits, width| {
        let level = levels.next()?.trim().parse::<u32>().ok()?;
        (level >> width == 0).then_some(bits << width | level)
    })?;
    levels.next().is_none().then_some(bits as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_address_has_three_spellings() {
        for text in ["17/2/3", "17/515", "35331"] {
            assert_eq!(text.parse::<GroupAddress>().unwrap().to_string(), "17/2/3");
        }
        for text in ["", "0/0/0", "32/0/0", "1/8/0", "1/0/256", "1/2048", "65536", "1/2/3/4"] {
            assert!(text.parse::<GroupAddress>().is_err(), "{text}");
        }
    }
}
