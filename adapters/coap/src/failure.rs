use transom_sdk::{CallError, Error};

/// Why a request came to nothing.
#[derive(Debug, Clone)]
pub struct Failure {
    /// Whether the device said anything.
    is_answered: bool,
    /// Whether the device may have acted on the request.
    may_be_done: bool,
    pub why: String,
}

impl Failure {
    pub fn refused(why: impl ToString) -> Self {
        Self { is_answered: true, may_be_done: false, why: why.to_string() }
    }

    pub fn unreachable(why: impl ToString) -> Self {
        Self { is_answered: false, ..Self::refused(why) }
    }

    pub fn unclear(why: impl ToString) -> Self {
        Self::refused(why).may_be_done(true)
    }

    pub fn lost(why: impl ToString) -> Self {
        Self::unreachable(why).may_be_done(true)
    }

    /// Overrules what one exchange could tell, with what is known of the whole transfer.
    pub fn may_be_done(self, may_be_done: bool) -> Self {
        Self { may_be_done, ..self }
    }

    pub fn is_refusal(&self) -> bool {
        self.is_answered && !self.may_be_done
    }

    /// As the gateway hears of it, from the device at `address`.
    pub fn at(self, address: impl std::fmt::Display) -> CallError {
        let error = Error::new(format!("{address}: {}", self.why));
        match (self.is_answered, self.may_be_done) {
            (true, false) => CallError::Refused(error),
            (false, false) => CallError::Unreachable(error),
            (true, true) => CallError::Unclear(error),
            (false, true) => CallError::Lost(error),
        }
    }
}
