//! What a driver may ask about a service.

use super::Engine;
use super::services::State;

impl Engine {
    pub fn knows_service(&self, name: &str) -> bool {
        self.services.get(name).is_some()
    }

    /// Whether the service may be sent a login, as it could be called if it were present.
    pub fn trusts_service(&self, name: &str) -> bool {
        self.services.get(name).is_some_and(|service| {
            !matches!(service.state, State::Unadmitted | State::Displaced | State::Revoked)
        })
    }
}
