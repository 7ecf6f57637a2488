//! The ways in which real ONVIF cameras are reported to stray from the standard.

/// One of them. A camera may have several.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnvifQuirk {
    /// It always tells the position 0, 0.
    ConstantPosition,
    /// It tells no position.
    NoPosition,
    /// It tells its goal as its position, as soon as it has the order.
    GoalAsPosition,
    /// It refreshes its position only every 0.8 s.
    SlowPosition,
    /// Its status is stuck at `IDLE`.
    AlwaysIdle,
    /// Its status is stuck at `MOVING`.
    AlwaysMoving,
    /// It accepts moves, and does not make them.
    IgnoresMoves,
    /// Its generic space runs from 0 to 360, and from 0 to 180.
    DegreeSpace,
    /// It pans round and round, by the shorter way.
    Endless,
    /// It lists empty slots, and presets that are commands, such as "Remote reboot".
    FactoryPresets,
    /// It lists presets that are commands, with names in German.
    TranslatedPresets,
    /// It has no snapshot URI.
    NoSnapshot,
    /// It serves snapshots on a port of their own.
    SnapshotPort,
    /// It gives a snapshot URI at which nothing is found.
    DeadSnapshot,
    /// Of three requests for a snapshot, one gets 503, and one gets half a picture.
    Busy,
    /// Its URLs name an address that it does not have, as behind a router.
    WrongHost,
    /// It does not escape the `&` in its URLs.
    BareAmpersands,
    /// It has Media2 in place of the first media service.
    Media2Only,
    /// Its clock jumps by an hour after each picture.
    ClockSteps,
    /// It tells its local time as UTC, and checks tokens by the true time.
    ClockLies,
    /// It tells the time only after a login, though HTTP's `Date` has it.
    TimeNeedsLogin,
    /// It refuses a token with `InvalidSecurity`, in place of `NotAuthorized`.
    InvalidSecurity,
    /// It locks the account at the fifth wrong password.
    Lockout,
    /// It tells each motion three times, under two topics.
    RepeatedMotion,
}

impl OnvifQuirk {
    /// Each quirk, with its name on the command line.
    pub const ALL: &[(&str, Self)] = &[
        ("constant-position", Self::ConstantPosition),
        ("no-position", Self::NoPosition),
        ("goal-as-position", Self::GoalAsPosition),
        ("slow-position", Self::SlowPosition),
        ("always-idle", Self::AlwaysIdle),
        ("always-moving", Self::AlwaysMoving),
        ("ignores-moves", Self::IgnoresMoves),
        ("degree-space", Self::DegreeSpace),
        ("endless", Self::Endless),
        ("factory-presets", Self::FactoryPresets),
        ("translated-presets", Self::TranslatedPresets),
        ("no-snapshot", Self::NoSnapshot),
        ("snapshot-port", Self::SnapshotPort),
        ("dead-snapshot", Self::DeadSnapshot),
        ("busy", Self::Busy),
        ("wrong-host", Self::WrongHost),
        ("bare-ampersands", Self::BareAmpersands),
        ("media2-only", Self::Media2Only),
        ("clock-steps", Self::ClockSteps),
        ("clock-lies", Self::ClockLies),
        ("time-needs-login", Self::TimeNeedsLogin),
        ("invalid-security", Self::InvalidSecurity),
        ("lockout", Self::Lockout),
        ("repeated-motion", Self::RepeatedMotion),
    ];
}
