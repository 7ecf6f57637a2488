//! An ONVIF camera as a [`Head`].

use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;
use transom_pantilt::{Head, Status, Target, refused};
use transom_sdk::{CallError, Host, Text, async_trait, excerpt};
use url::Url;

use crate::client::{Client, Failure};
use crate::operation::{self, Named, Operation, Profile, Services};
use crate::space::Space;

/// How soon a preset that someone has added or renamed is known.
const PRESETS_KEPT: Duration = Duration::from_secs(30);

pub struct Camera {
    client: Client,
    space: Space,
    wanted_profile: Option<Text>,
    known: Mutex<Known>,
}

/// Each part is kept as it is learnt, so that calls with a short timeout get there in the end.
#[derive(Default)]
struct Known {
    services: Option<Services>,
    profile: Option<Profile>,
    presets: Option<(Instant, Vec<Named>)>,
}

struct Session {
    media: Url,
    /// None for a camera that cannot move.
    ptz: Option<Url>,
    profile: Text,
}

impl Camera {
    pub fn new(client: Client, space: Space, wanted_profile: Option<Text>) -> Self {
        Self { client, space, wanted_profile, known: Mutex::default() }
    }

    /// After a failure all is learnt anew, as the camera may have been reset or replaced.
    async fn call<T>(&self, url: &Url, operation: Operation<T>) -> Result<T, CallError> {
        let outcome = self.client.call(url, &operation).await;
        outcome.map_err(Into::into).inspect_err(|_| *self.known.lock() = Known::default())
    }

    async fn session(&self) -> Result<Session, CallError> {
        let services = self.services().await?;
        let media = services.media.ok_or_else(|| refused("the camera has no Media service"))?;
        let media = self.client.locate(&media)?;
        let profile = self.profile(&media).await?;
        let ptz = services.ptz.filter(|_| profile.has_ptz).map(|ptz| self.client.locate(&ptz));
        Ok(Session { media, ptz: ptz.transpose()?, profile: profile.id.token })
    }

    async fn services(&self) -> Result<Services, CallError> {
        if let Some(services) = self.known.lock().services.clone() {
            return Ok(services);
        }
        let device = &self.client.device;
        let services = match self.client.call(device, &operation::services()).await {
            Err(Failure::Fault(_)) => self.call(device, operation::capabilities()).await?,
            outcome => outcome?,
        };
        Ok(self.known.lock().services.insert(services).clone())
    }

    async fn profile(&self, media: &Url) -> Result<Profile, CallError> {
        if let Some(profile) = self.known.lock().profile.clone() {
            return Ok(profile);
        }
        let all = self.call(media, operation::profiles()).await?;
        let chosen = match &self.wanted_profile {
            Some(wanted) => all.iter().find(|it| it.id.token == *wanted || it.id.name == *wanted),
            None => all.iter().find(|it| it.has_ptz).or(all.first()),
        };
        let Some(chosen) = chosen else {
            let names: Vec<_> = all.iter().map(|it| it.id.name.as_str()).collect();
            return Err(refused(format!(
                "no such profile; the camera has: {}",
                excerpt(names.join(", "))
            )));
        };
        Ok(self.known.lock().profile.insert(chosen.clone()).clone())
    }

    async fn presets(&self, session: &Session) -> Result<Vec<Named>, CallError> {
        let Some(ptz) = &session.ptz else { return Ok(Vec::new()) };
        if let Some((since, presets)) = &self.known.lock().presets
            && since.elapsed() < PRESETS_KEPT
        {
            return Ok(presets.clone());
        }
        let presets = self.call(ptz, operation::presets(&session.profile)).await?;
        self.known.lock().presets = Some((Instant::now(), presets.clone()));
        Ok(presets)
    }
}

#[async_trait]
impl Head for Camera {
    async fn go(&self, _: &dyn Host, target: &Target) -> Result<(), CallError> {
        let session = self.session().await?;
        let ptz = session.ptz.as_ref().ok_or_else(|| refused("the camera cannot move"))?;
        let order = match target {
            Target::Here => return Ok(()),
            Target::Aim(aim) => {
                operation::move_to(&session.profile, self.space.position(*aim).map_err(refused)?)
            }
            Target::Preset(wanted) => {
                let presets = self.presets(&session).await?;
                let named = presets.iter().find(|it| it.name.eq_ignore_ascii_case(wanted));
                let preset = presets.iter().find(|it| it.token == *wanted).or(named);
                operation::go_to_preset(&session.profile, preset.map_or(wanted, |it| &it.token))
            }
        };
        self.call(ptz, order).await
    }

    async fn status(&self, _: &dyn Host) -> Result<Status, CallError> {
        let Session { ptz, profile, .. } = self.session().await?;
        let Some(ptz) = ptz else { return Ok(Status::FIXED) };
        match self.client.call(&ptz, &operation::status(&profile)).await {
            Ok((position, is_moving)) => {
                let aim = position.and_then(|position| self.space.aim(position));
                Ok(Status { aim, is_moving, has_given_up: false })
            }
            // Many cheap heads move, but cannot say where to.
            Err(Failure::Fault(_)) => Ok(Status::default()),
            Err(failure) => {
                *self.known.lock() = Known::default();
                Err(failure.into())
            }
        }
    }

    /// The URI is asked for each time, since it may be good for one picture only.
    async fn frame(&self, _: &dyn Host) -> Result<Bytes, CallError> {
        let Session { media, profile, .. } = self.session().await?;
        self.client.snapshot(&self.call(&media, operation::snapshot_uri(&profile)).await?).await
    }

    async fn ping(&self, _: &dyn Host) -> Result<(), CallError> {
        self.client.ping().await
    }

    fn address(&self) -> String {
        self.client.label()
    }

    async fn places(&self) -> Result<Vec<(Text, Target)>, CallError> {
        let presets = self.presets(&self.session().await?).await?;
        Ok(presets.into_iter().map(|it| (it.name, Target::Preset(it.token))).collect())
    }
}
