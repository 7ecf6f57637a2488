//! An ONVIF camera as a [`Head`].

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;
use transom_pantilt::{
    Aim, Attempt, Head, Lockout, Snapshot, Status, Target, fetch_frame, refused,
};
use transom_sdk::{CallError, Error, Host, ServiceLink, Text, async_trait};
use url::Url;

use crate::Model;
use crate::client::{Client, Failure};
use crate::events::Events;
use crate::operation::{self, Operation};
use crate::presets::Presets;
use crate::session::Session;

/// How soon a preset that someone has added or renamed is known.
const PRESETS_KEPT: Duration = Duration::from_secs(30);
/// How long the stream stands in for snapshots before a check tries those again.
const STREAM_KEPT: Duration = Duration::from_secs(30 * 60);

pub struct Camera {
    model: Arc<Model>,
    client: Client,
    /// The source of frames that the option `snapshot` names.
    snapshot: Option<Result<Snapshot, &'static str>>,
    /// Pictures may want another account than ONVIF does, so their logins count apart.
    frame_lockout: Lockout,
    /// Since when frames come from the stream, as the snapshot gave none.
    streaming_since: Mutex<Option<Instant>>,
    events: Events,
    known: Mutex<Known>,
    /// Held while a session is opened, so that a burst of calls opens one.
    opening: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Known {
    session: Option<Arc<Session>>,
    presets: Option<(Instant, Arc<Presets>)>,
}

impl Camera {
    pub fn new(model: Arc<Model>, device: Url) -> Self {
        let client = Client::new(&model.web, device.clone());
        Self {
            snapshot: model.snapshot.as_ref().map(|it| it.at(device.host_str(), &client.web)),
            events: Events::new(model.events.clone()),
            model,
            client,
            frame_lockout: Lockout::default(),
            streaming_since: Mutex::default(),
            known: Mutex::default(),
            opening: tokio::sync::Mutex::default(),
        }
    }

    /// After a failure all is learnt anew, as the camera may have been reset or replaced.
    async fn call<T>(&self, url: &Url, operation: Operation<T>) -> Result<T, CallError> {
        let outcome = self.client.call(url, &operation).await;
        outcome.map_err(Into::into).inspect_err(|_| *self.known.lock() = Known::default())
    }

    /// For an operation that a camera may lack.
    async fn ask<T>(&self, url: &Url, operation: Operation<T>) -> Result<Option<T>, CallError> {
        match self.client.call(url, &operation).await {
            Ok(answer) => Ok(Some(answer)),
            Err(Failure::Fault(_)) => Ok(None),
            Err(failure) => {
                *self.known.lock() = Known::default();
                Err(failure.into())
            }
        }
    }

    async fn session(&self) -> Result<Arc<Session>, CallError> {
        let _turn = self.opening.lock().await;
        let known = self.known.lock().session.clone();
        match known {
            Some(session) => Ok(session),
            None => self.open_session().await,
        }
    }

    async fn open_session(&self) -> Result<Arc<Session>, CallError> {
        let Model { profile, spans, .. } = &*self.model;
        let session = Session::open(&self.client, profile.as_deref(), *spans).await?;
        Ok(self.known.lock().session.insert(session.into()).clone())
    }

    async fn presets(&self, session: &Session) -> Result<Arc<Presets>, CallError> {
        let Some(ptz) = &session.ptz else { return Ok(Arc::default()) };
        if let Some((since, presets)) = &self.known.lock().presets
            && since.elapsed() < PRESETS_KEPT
        {
            return Ok(presets.clone());
        }
        let presets = self.call(&ptz.url, operation::presets(&session.profile)).await?;
        let presets = Arc::new(Presets::new(presets));
        self.known.lock().presets = Some((Instant::now(), presets.clone()));
        Ok(presets)
    }

    async fn take_frame(&self) -> Result<Bytes, CallError> {
        if let Some(snapshot) = &self.snapshot {
            return snapshot.as_ref().map_err(refused)?.frame().await;
        }
        let session = self.session().await?;
        let (media, profile) = (session.media.0, &session.profile);
        let stream = operation::stream_uri(media, profile);
        let mut attempt = self.frame_lockout.attempt().await?;
        if self.streaming_since.lock().is_some() {
            let frame = self.frame_at(&session, stream, &mut attempt).await?;
            return frame.inspect_err(|_| *self.streaming_since.lock() = None);
        }
        let snapshot = operation::snapshot_uri(media, profile);
        let no_snapshot = match self.frame_at(&session, snapshot, &mut attempt).await? {
            Ok(frame) => return Ok(frame),
            Err(why) => why,
        };
        let frame = self.frame_at(&session, stream, &mut attempt).await?;
        let frame = frame.map_err(|why| refused(format!("no frame: {no_snapshot}; and {why}")))?;
        attempt.accepted();
        *self.streaming_since.lock() = Some(Instant::now());
        Ok(frame)
    }

    /// The frame at the URI that `operation` gives, or why that has none. The URI is asked for each
    /// time, since it may be good for one picture only. The outer error is the camera's own.
    async fn frame_at(
        &self,
        session: &Session,
        operation: Operation<String>,
        attempt: &mut Attempt<'_>,
    ) -> Result<Result<Bytes, CallError>, CallError> {
        let name = operation.name;
        let uri = self.ask(&session.media.1, operation).await?.unwrap_or_default();
        let mut first_error = None;
        for url in session.locator.candidates(&uri) {
            match fetch_frame(&self.client.web, &url, attempt).await {
                Ok(frame) => return Ok(Ok(frame)),
                Err(why) => _ = first_error.get_or_insert(why),
            }
            // The same account would be refused on another port too.
            if attempt.has_been_refused() {
                break;
            }
        }
        Ok(Err(first_error.unwrap_or_else(|| refused(format!("{name} gives no usable URI")))))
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
                operation::move_to(&session.profile, ptz.space.position(*aim).map_err(refused)?)
            }
            Target::Preset(wanted) => {
                let presets = self.presets(&session).await?;
                let token = presets.find(wanted).map_or(wanted, |it| &it.id.token);
                operation::go_to_preset(&session.profile, token)
            }
        };
        self.call(&ptz.url, order).await
    }

    async fn status(&self, _: &dyn Host) -> Result<Status, CallError> {
        let session = self.session().await?;
        let Some(ptz) = &session.ptz else { return Ok(Status::FIXED) };
        if !self.model.has_feedback {
            return Ok(Status::default());
        }
        // Many cheap heads move, but cannot say where to.
        let status = self.ask(&ptz.url, operation::status(&session.profile)).await?;
        let (position, is_moving) = status.unwrap_or_default();
        Ok(Status {
            aim: position.and_then(|it| ptz.space.aim(it)),
            is_moving,
            has_given_up: false,
        })
    }

    async fn frame(&self, _: &dyn Host) -> Result<Bytes, CallError> {
        self.take_frame().await
    }

    async fn ping(&self, _: &dyn Host) -> Result<(), CallError> {
        self.client.ping().await
    }

    fn address(&self) -> String {
        self.client.label()
    }

    async fn check_login(&self) -> Result<(), CallError> {
        self.open_session().await.map(drop)
    }

    async fn check_frame(&self) -> Result<(), CallError> {
        self.streaming_since.lock().take_if(|since| since.elapsed() >= STREAM_KEPT);
        self.take_frame().await.map(drop)
    }

    fn has_events(&self) -> bool {
        self.events.are_wanted()
            && self.known.lock().session.as_ref().is_none_or(|it| it.events.is_some())
    }

    async fn report_events(&self, link: &dyn ServiceLink) {
        if self.events.are_wanted() {
            let why = self.events.report(&self.client, || self.open_session(), link).await;
            link.report(Error::new(why)).await;
        }
    }

    async fn places(&self) -> Result<Vec<(Text, Target)>, CallError> {
        Ok(self.presets(&*self.session().await?).await?.places())
    }

    async fn preset_aim(&self, preset: &str) -> Result<Option<Aim>, CallError> {
        let session = self.session().await?;
        let position = self.presets(&session).await?.find(preset).and_then(|it| it.position);
        let aim = session.ptz.as_ref().zip(position).and_then(|(ptz, at)| ptz.space.aim(at));
        Ok(aim.map(|aim| Aim { zoom: None, ..aim }))
    }

    fn is_endless(&self) -> bool {
        let known = self.known.lock();
        known
            .session
            .as_ref()
            .and_then(|it| it.ptz.as_ref())
            .is_some_and(|it| it.space.is_endless())
    }

    fn is_trusted(&self) -> bool {
        !self.model.has_feedback
    }
}
