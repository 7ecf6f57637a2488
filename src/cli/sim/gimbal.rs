//! The flags of a simulated camera that knows nothing of places.

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use transom_devices::{Gimbal, Login, PLACES};

use crate::cli::Usage;

#[derive(clap::Args)]
pub struct GimbalArgs {
    /// Decides where it hangs
    #[arg(long, default_value = "1")]
    id: u32,
    /// Its presets, from 1 on. It starts out pointing at the first
    #[arg(long, value_name = "PLACE,…", value_delimiter = ',', default_values = PLACES)]
    places: Vec<String>,
    /// How fast its head turns, in degrees a second
    #[arg(long, default_value = "120")]
    speed: f64,
}

impl GimbalArgs {
    /// Makes the head, and says where its places are.
    pub fn mount(&self) -> Result<Gimbal> {
        let gimbal = Gimbal::new(self.id, &self.places, self.speed);
        let gimbal = gimbal.map_err(|why| Usage(why.to_string()))?;
        for (preset, (place, pan, tilt)) in (1..).zip(gimbal.places()) {
            tracing::info!("{place}: pan {pan:.1} tilt {tilt:.1}, which is preset {preset}");
        }
        Ok(gimbal)
    }
}

#[derive(clap::Args)]
pub struct LoginArgs {
    /// The account that it asks for
    #[arg(long, requires = "password")]
    user: Option<String>,
    /// The account's password
    #[arg(long, requires = "user")]
    password: Option<String>,
}

impl LoginArgs {
    pub fn login(self) -> Option<Login> {
        self.user.zip(self.password).map(|(user, password)| Login { user, password })
    }
}

/// Reads one of a simulator's quirks by its name.
pub fn quirk_parser<Q>(all: &'static [(&'static str, Q)]) -> impl TypedValueParser<Value = Q>
where
    Q: Copy + Send + Sync + 'static,
{
    PossibleValuesParser::new(all.iter().map(|(name, _)| name)).try_map(move |name| {
        all.iter().find(|it| it.0 == name).map(|it| it.1).ok_or("there is no such quirk")
    })
}
