//! An ONVIF camera: the device, media, PTZ and event services, and WS-Discovery.

mod discovery;
mod events;
mod quirk;
mod services;
mod token;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use axum::Router;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, DATE};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use roxmltree::{Document, Node};
use tokio_util::task::AbortOnDropHandle;

use crate::ptz::{Realm, picture, serve};
use crate::{Error, Faults, Gimbal, Login};
pub use quirk::OnvifQuirk;
use token::Verdict;

const SOAP: &str = "http://www.w3.org/2003/05/soap-envelope";
const WRONG_PASSWORDS_TO_LOCK: u32 = 5;

/// How to set up an [`OnvifCamera`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct OnvifConfig {
    /// Its head. Each of its places is a preset of that name.
    pub gimbal: Gimbal,
    /// The account that it asks for: none by default. Snapshots want it by HTTP Digest.
    pub login: Option<Login>,
    /// Whether its services want HTTP Digest too, in place of a WS-Security token.
    pub wants_digest: bool,
    /// How many seconds its clock is ahead. It refuses a token made by another clock.
    pub clock_lead: i32,
    /// Where it listens: a free port of 127.0.0.1 by default.
    pub listen: SocketAddr,
    /// Whether it answers WS-Discovery, on the interface that it listens on.
    pub is_discoverable: bool,
    /// The RTSP URL that it gives for its stream. It serves no stream itself.
    pub stream: Option<String>,
    /// How it strays from the standard.
    pub quirks: Vec<OnvifQuirk>,
}

impl OnvifConfig {
    /// A camera with this head.
    pub fn new(gimbal: Gimbal) -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        Self {
            gimbal,
            login: None,
            wants_digest: false,
            clock_lead: 0,
            listen,
            is_discoverable: false,
            stream: None,
            quirks: Vec::new(),
        }
    }
}

/// A running camera.
pub struct OnvifCamera {
    address: SocketAddr,
    name: String,
    faults: Faults,
    state: Arc<State>,
    _tasks: Vec<AbortOnDropHandle<()>>,
}

impl OnvifCamera {
    /// Starts to listen.
    pub async fn start(config: OnvifConfig) -> Result<Self, Error> {
        let (faults, id) = (Faults::default(), config.gimbal.id());
        let (listen, is_discoverable) = (config.listen, config.is_discoverable);
        if config.quirks.contains(&OnvifQuirk::Endless) {
            config.gimbal.remove_end_stops();
        }
        let state = Arc::new(State::new(config));
        let (mut snapshot_port, mut _tasks) = (None, Vec::new());
        if state.has(OnvifQuirk::SnapshotPort) {
            let (state, listen) = (state.clone(), SocketAddr::new(listen.ip(), 0));
            let routes = move |address| Firmware::boot(&state, address, None).snapshots();
            let (address, server) = serve(listen, faults.clone(), routes).await?;
            snapshot_port = Some(address.port());
            _tasks.push(server);
        }
        let shared = state.clone();
        let routes = move |address| {
            let firmware = Firmware::boot(&shared, address, snapshot_port);
            let routes =
                snapshot_port.map_or_else(|| firmware.clone().snapshots(), |_| Router::new());
            routes
                .route("/onvif/{service}", post(async move |it: Request| firmware.answer(it).await))
        };
        let (address, server) = serve(listen, faults.clone(), routes).await?;
        _tasks.push(server);
        let (power, shared) = (faults.clone(), state.clone());
        _tasks.push(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                power.while_powered(std::future::pending::<()>()).await;
                shared.detector.forget_subscriptions();
            }
        })));
        let name = format!("00000000-0000-4000-8000-{id:012}");
        if is_discoverable {
            let responder = discovery::respond(id, name.clone(), address, faults.clone());
            _tasks.push(responder.map_err(Error::cannot("listen for WS-Discovery"))?);
        }
        Ok(Self { address, name, faults, state, _tasks })
    }

    /// The URL of its web server.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The UUID by which it is discovered.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The switch that makes it misbehave.
    pub fn faults(&self) -> &Faults {
        &self.faults
    }

    /// Gives it these quirks, in place of those that it had. Its ports and end stops stay.
    pub fn set_quirks(&self, quirks: &[OnvifQuirk]) {
        *self.state.quirks.lock() = quirks.into();
    }

    /// Makes its detector tell that motion starts, or ends.
    pub fn set_motion(&self, sees_motion: bool) {
        self.state.detector.set(sees_motion);
    }

    /// How many subscriptions to its events it holds.
    pub fn subscriptions(&self) -> usize {
        self.state.detector.subscriptions()
    }

    /// How many logins have had a wrong password.
    pub fn wrong_passwords(&self) -> u32 {
        self.state.wrong_passwords.load(Relaxed)
    }

    /// How many presets that are commands have been recalled.
    pub fn commands_run(&self) -> u32 {
        self.state.commands_run.load(Relaxed)
    }
}

/// What outlasts a power cut.
struct State {
    config: OnvifConfig,
    quirks: Mutex<Vec<OnvifQuirk>>,
    detector: events::Detector,
    wrong_passwords: AtomicU32,
    commands_run: AtomicU32,
    snapshots_asked: AtomicU32,
    /// The pose that it last read from its motors, and when.
    slow_pose: Mutex<Option<(Instant, [f64; 3])>>,
}

impl State {
    fn new(config: OnvifConfig) -> Self {
        let quirks = Mutex::new(config.quirks.clone());
        let (detector, wrong_passwords, commands_run, snapshots_asked) = Default::default();
        let slow_pose = Mutex::default();
        Self { config, quirks, detector, wrong_passwords, commands_run, snapshots_asked, slow_pose }
    }

    fn has(&self, quirk: OnvifQuirk) -> bool {
        self.quirks.lock().contains(&quirk)
    }
}

/// A web server of the camera, from power-up on.
struct Firmware {
    state: Arc<State>,
    address: SocketAddr,
    snapshot_port: Option<u16>,
    realm: Realm,
    nonces: token::Nonces,
}

impl Firmware {
    fn boot(state: &Arc<State>, address: SocketAddr, snapshot_port: Option<u16>) -> Arc<Self> {
        let (realm, nonces) = (Realm::new(state.config.login.clone()), token::Nonces::default());
        Arc::new(Self { state: state.clone(), address, snapshot_port, realm, nonces })
    }

    fn has(&self, quirk: OnvifQuirk) -> bool {
        self.state.has(quirk)
    }

    fn now(&self) -> Timestamp {
        let OnvifConfig { gimbal, clock_lead, .. } = &self.state.config;
        let steps = if self.has(OnvifQuirk::ClockSteps) { gimbal.photos_taken() % 1000 } else { 0 };
        Timestamp::now() + SignedDuration::from_secs(i64::from(*clock_lead) + 3600 * steps as i64)
    }

    /// How its URLs start.
    fn origin(&self, port: Option<u16>) -> String {
        let elsewhere =
            self.has(OnvifQuirk::WrongHost).then_some(Ipv4Addr::new(127, 0, 0, 64).into());
        let ip = elsewhere.unwrap_or(self.address.ip());
        format!("http://{}", SocketAddr::new(ip, port.unwrap_or(self.address.port())))
    }

    /// Counts a wrong password, and tells whether the login is taken.
    fn admits(&self, verdict: Verdict) -> bool {
        let is_wrong = verdict == Verdict::WrongPassword;
        let earlier = self.state.wrong_passwords.fetch_add(is_wrong.into(), Relaxed);
        verdict == Verdict::Good
            && !(self.has(OnvifQuirk::Lockout) && earlier >= WRONG_PASSWORDS_TO_LOCK)
    }

    fn admits_digest(&self, request: &Parts) -> bool {
        self.admits(match request.headers.get(AUTHORIZATION) {
            _ if self.realm.admits(request) => Verdict::Good,
            Some(header) if self.realm.is_current(header) => Verdict::WrongPassword,
            _ => Verdict::Unusable,
        })
    }

    fn snapshots(self: Arc<Self>) -> Router {
        let snapshot = async move |request: Parts| {
            if self.has(OnvifQuirk::DeadSnapshot) {
                return StatusCode::NOT_FOUND.into_response();
            } else if !self.admits_digest(&request) {
                return self.realm.challenge();
            }
            let number = self.state.snapshots_asked.fetch_add(1, Relaxed);
            let gimbal = &self.state.config.gimbal;
            match number % 3 {
                0 if self.has(OnvifQuirk::Busy) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
                1 if self.has(OnvifQuirk::Busy) => {
                    let whole = to_bytes(picture(gimbal).await.into_body(), usize::MAX).await;
                    whole.map(|it| it.slice(..it.len() / 2)).unwrap_or_default().into_response()
                }
                _ => picture(gimbal).await,
            }
        };
        Router::new().route("/snapshot.jpg", get(snapshot))
    }

    async fn answer(&self, request: Request) -> Response {
        let date = self.now().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
        ([(DATE, date)], self.dispatch(request).await).into_response()
    }

    async fn dispatch(&self, request: Request) -> Response {
        let (request, body) = request.into_parts();
        let body = to_bytes(body, 64 << 10).await.unwrap_or_default();
        let text = String::from_utf8_lossy(&body);
        let Ok(document) = Document::parse(&text) else { return fault("WellFormed") };
        let Some(operation) =
            element(document.root(), SOAP, "Body").and_then(|it| it.first_element_child())
        else {
            return fault("WellFormed");
        };
        let is_open = operation.tag_name().name() == "GetSystemDateAndTime"
            && !self.has(OnvifQuirk::TimeNeedsLogin);
        match self.realm.login.as_ref().filter(|_| !is_open) {
            Some(_) if self.state.config.wants_digest && !self.admits_digest(&request) => {
                return self.realm.challenge();
            }
            Some(_) if self.state.config.wants_digest => {}
            Some(login) if !self.admits(self.nonces.judge(document.root(), login, self.now())) => {
                let is_odd = self.has(OnvifQuirk::InvalidSecurity);
                return fault(if is_odd { "InvalidSecurity" } else { "NotAuthorized" });
            }
            _ => {}
        }
        let answer = match request.uri.path() {
            path if path.starts_with(events::PATH) => events::answer(self, path, operation).await,
            path => services::answer(self, path, operation),
        };
        answer.map_or_else(fault, |body| soap(StatusCode::OK, &body))
    }
}

/// The first element of this name at or below `node`.
fn element<'a, 'x>(node: Node<'a, 'x>, namespace: &str, name: &str) -> Option<Node<'a, 'x>> {
    node.descendants().find(|it| it.has_tag_name((namespace, name)))
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

fn soap(status: StatusCode, body: &str) -> Response {
    let envelope = format!(
        r#"<?xml version="1.0"?><env:Envelope xmlns:env="{SOAP}" xmlns:tt="{}" xmlns:ter="http://www.onvif.org/ver10/error"><env:Body>{body}</env:Body></env:Envelope>"#,
        services::SCHEMA
    );
    (status, [(CONTENT_TYPE, "application/soap+xml; charset=utf-8")], envelope).into_response()
}

fn fault(code: &str) -> Response {
    let fault = format!(
        "<env:Fault><env:Code><env:Value>env:Sender</env:Value>\
         <env:Subcode><env:Value>ter:{code}</env:Value></env:Subcode></env:Code>\
         <env:Reason><env:Text xml:lang=\"en\">{code}</env:Text></env:Reason></env:Fault>"
    );
    soap(StatusCode::BAD_REQUEST, &fault)
}
