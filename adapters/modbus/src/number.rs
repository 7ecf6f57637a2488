//! Numbers in registers, in each maker's order of bytes.

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Format {
    pub kind: Kind,
    /// How many registers it takes.
    pub length: u16,
    pub is_low_word_first: bool,
    pub is_low_byte_first: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Signed,
    Unsigned,
    Float,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Whole(i128),
    Real(f64),
}

impl Format {
    pub const PLAIN: Self = Self {
        kind: Kind::Unsigned,
        length: 1,
        is_low_word_first: false,
        is_low_byte_first: false,
    };

    /// The registers as one number, before its kind is looked at.
    pub fn bits(self, registers: &[u16]) -> u64 {
        self.reorder(registers.to_vec())
            .into_iter()
            .fold(0, |bits, word| bits << 16 | u64::from(word))
    }

    pub fn read(self, registers: &[u16]) -> Number {
        let (bits, spare) = (self.bits(registers), 64 - 16 * self.length);
        match (self.kind, self.length) {
            (Kind::Unsigned, _) => Number::Whole(bits.into()),
            (Kind::Signed, _) => Number::Whole(((bits << spare).cast_signed() >> spare).into()),
            // By way of its digits, so that 230.1 does not become 230.100006.
            (Kind::Float, 2) => {
                Number::Real(f32::from_bits(bits as u32).to_string().parse().unwrap_or(f64::NAN))
            }
            (Kind::Float, _) => Number::Real(f64::from_bits(bits)),
        }
    }

    /// The registers for the nearest number of this kind, unless it is out of range.
    pub fn write(self, number: Number) -> Option<Vec<u16>> {
        let (whole, real) = match number {
            Number::Whole(n) => (n, n as f64),
            Number::Real(x) => (x.round() as i128, x),
        };
        let span = 1_i128 << (16 * self.length);
        let bits = match (self.kind, self.length) {
            (Kind::Unsigned, _) => (0..span).contains(&whole).then_some(whole as u64),
            (Kind::Signed, _) => (-span / 2..span / 2).contains(&whole).then_some(whole as u64),
            (Kind::Float, 2) => (real as f32).is_finite().then(|| (real as f32).to_bits().into()),
            (Kind::Float, _) => real.is_finite().then(|| real.to_bits()),
        }?;
        Some(
            self.reorder(
                (0..self.length).rev().map(|place| (bits >> (16 * place)) as u16).collect(),
            ),
        )
    }

    /// From the device's order to the highest byte first, or back.
    pub fn reorder(self, mut words: Vec<u16>) -> Vec<u16> {
        if self.is_low_word_first {
            words.reverse();
        }
        if self.is_low_byte_first {
            words.iter_mut().for_each(|word| *word = word.swap_bytes());
        }
        words
    }
}

impl Number {
    pub fn real(self) -> f64 {
        match self {
            Self::Whole(n) => n as f64,
            Self::Real(x) => x,
        }
    }
}
