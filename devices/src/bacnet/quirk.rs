//! The ways in which real BACnet controllers are reported to fall short.

/// One of them. A controller may have several.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum BacnetQuirk {
    /// It rejects ReadPropertyMultiple.
    NoMultiple,
    /// It says nothing to ReadPropertyMultiple or to SubscribeCOV.
    Silent,
    /// It claims answers of 1,476 bytes, and aborts one of over 128.
    SmallBuffer,
    /// One unknown object or property fails a whole ReadPropertyMultiple.
    AllOrNothing,
    /// It takes 20 ms over a request, and does not hear another meanwhile.
    OneBuffer,
    /// It rejects SubscribeCOV.
    NoCov,
    /// It has room for two subscriptions.
    FewSubscriptions,
    /// It accepts subscriptions, and then tells of no change.
    MuteCov,
    /// It does not announce itself when it starts.
    QuietStart,
    /// It sends I-Am only to whoever asked.
    UnicastIAm,
    /// Its text is Latin-1, though it says UTF-8.
    Latin1,
    /// It acknowledges writes, and does not carry them out.
    IgnoresWrites,
    /// It carries out writes, and does not acknowledge them.
    LostAcks,
}

impl BacnetQuirk {
    /// Each quirk, with its name on the command line.
    pub const ALL: &[(&str, Self)] = &[
        ("no-multiple", Self::NoMultiple),
        ("silent", Self::Silent),
        ("small-buffer", Self::SmallBuffer),
        ("all-or-nothing", Self::AllOrNothing),
        ("one-buffer", Self::OneBuffer),
        ("no-cov", Self::NoCov),
        ("few-subscriptions", Self::FewSubscriptions),
        ("mute-cov", Self::MuteCov),
        ("quiet-start", Self::QuietStart),
        ("unicast-i-am", Self::UnicastIAm),
        ("latin-1", Self::Latin1),
        ("ignores-writes", Self::IgnoresWrites),
        ("lost-acks", Self::LostAcks),
    ];
}
