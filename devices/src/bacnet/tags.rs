//! BACnet's tagged values, as far as the simulated controller needs them.

/// A value that a property can have.
#[derive(Debug, Clone, PartialEq)]
pub enum Datum {
    Null,
    Unsigned(u32),
    Real(f32),
    /// The bytes of a string, after that of its character set.
    Text(u8, Vec<u8>),
    /// The four status flags, in the high bits.
    Flags(u8),
    Enumerated(u32),
    Object(u32),
}

fn shortest(number: u32) -> Vec<u8> {
    number.to_be_bytes()[(number.leading_zeros() as usize / 8).min(3)..].to_vec()
}

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    fn tagged(&mut self, first: u8, content: &[u8]) -> &mut Self {
        match content.len() {
            length @ ..5 => self.0.push(first | length as u8),
            length => self.0.extend([first | 5, length.min(253) as u8]),
        }
        self.0.extend(content.iter().take(253));
        self
    }

    pub fn datum(&mut self, datum: &Datum) -> &mut Self {
        match datum {
            Datum::Null => self.tagged(0x00, &[]),
            Datum::Unsigned(number) => self.tagged(0x20, &shortest(*number)),
            Datum::Real(number) => self.tagged(0x40, &number.to_be_bytes()),
            Datum::Text(set, text) => self.tagged(0x70, &[&[*set], &text[..]].concat()),
            Datum::Flags(flags) => self.tagged(0x80, &[4, *flags]),
            Datum::Enumerated(number) => self.tagged(0x90, &shortest(*number)),
            Datum::Object(object) => self.tagged(0xC0, &object.to_be_bytes()),
        }
    }

    pub fn number(&mut self, tag: u8, number: u32) -> &mut Self {
        self.tagged(tag << 4 | 8, &shortest(number))
    }

    pub fn object(&mut self, tag: u8, object: u32) -> &mut Self {
        self.tagged(tag << 4 | 8, &object.to_be_bytes())
    }

    pub fn open(&mut self, tag: u8) -> &mut Self {
        self.0.push(tag << 4 | 0x0E);
        self
    }

    pub fn close(&mut self, tag: u8) -> &mut Self {
        self.0.push(tag << 4 | 0x0F);
        self
    }

    pub fn enclosed(&mut self, tag: u8, data: &[Datum]) -> &mut Self {
        data.iter().fold(self.open(tag), Self::datum).close(tag)
    }
}

/// Each method takes nothing, and gives nothing, if what comes next is something else.
pub struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    /// A value of up to four bytes whose tag, less its length, is `first`.
    fn short(&mut self, first: u8) -> Option<u32> {
        let (tag, rest) = self.0.split_first().filter(|(tag, _)| *tag & 0xF8 == first)?;
        let (content, rest) =
            rest.split_at_checked(usize::from(tag & 7)).filter(|_| tag & 7 < 5)?;
        self.0 = rest;
        Some(content.iter().fold(0, |number, byte| number << 8 | u32::from(*byte)))
    }

    pub fn number(&mut self, tag: u8) -> Option<u32> {
        self.short(tag << 4 | 8)
    }

    pub fn datum(&mut self) -> Option<Datum> {
        (self.short(0x00).map(|_| Datum::Null))
            .or_else(|| self.short(0x20).map(Datum::Unsigned))
            .or_else(|| self.short(0x40).map(|bits| Datum::Real(f32::from_bits(bits))))
            .or_else(|| self.short(0x90).map(Datum::Enumerated))
    }

    pub fn open(&mut self, tag: u8) -> Option<()> {
        self.0.strip_prefix(&[tag << 4 | 0x0E]).map(|rest| self.0 = rest)
    }

    pub fn close(&mut self, tag: u8) -> Option<()> {
        self.0.strip_prefix(&[tag << 4 | 0x0F]).map(|rest| self.0 = rest)
    }
}
