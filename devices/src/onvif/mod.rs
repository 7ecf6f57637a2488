//! An ONVIF camera: the device, media and PTZ services, and WS-Discovery.

mod discovery;
mod services;
mod token;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use jiff::{SignedDuration, Timestamp};
use roxmltree::{Document, Node};
use tokio_util::task::AbortOnDropHandle;

use crate::ptz::{Realm, serve, snapshot};
use crate::{Error, Faults, Gimbal, Login};

const SOAP: &str = "http://www.w3.org/2003/05/soap-envelope";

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
        }
    }
}

/// A running camera.
pub struct OnvifCamera {
    address: SocketAddr,
    name: String,
    faults: Faults,
    _tasks: Vec<AbortOnDropHandle<()>>,
}

impl OnvifCamera {
    /// Starts to listen.
    pub async fn start(config: OnvifConfig) -> Result<Self, Error> {
        let (faults, id) = (Faults::default(), config.gimbal.id());
        let (listen, is_discoverable) = (config.listen, config.is_discoverable);
        let routes = move |address| {
            let realm = Arc::new(Realm::new(config.login.clone()));
            let firmware = Arc::new(Firmware {
                config: config.clone(),
                address,
                realm: realm.clone(),
                nonces: token::Nonces::default(),
            });
            let call = post(async move |request: Request| firmware.answer(request).await);
            snapshot(config.gimbal.clone(), realm).route("/onvif/{service}", call)
        };
        let (address, server) = serve(listen, faults.clone(), routes).await?;
        let (name, mut _tasks) = (format!("00000000-0000-4000-8000-{id:012}"), vec![server]);
        if is_discoverable {
            let responder = discovery::respond(id, name.clone(), address, faults.clone());
            _tasks.push(responder.map_err(Error::cannot("listen for WS-Discovery"))?);
        }
        Ok(Self { address, name, faults, _tasks })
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
}

struct Firmware {
    config: OnvifConfig,
    address: SocketAddr,
    realm: Arc<Realm>,
    nonces: token::Nonces,
}

impl Firmware {
    fn now(&self) -> Timestamp {
        Timestamp::now() + SignedDuration::from_secs(self.config.clock_lead.into())
    }

    async fn answer(&self, request: Request) -> Response {
        let (request, body) = request.into_parts();
        let body = to_bytes(body, 64 << 10).await.unwrap_or_default();
        let text = String::from_utf8_lossy(&body);
        let Ok(document) = Document::parse(&text) else { return fault("WellFormed") };
        let Some(operation) =
            element(document.root(), SOAP, "Body").and_then(|it| it.first_element_child())
        else {
            return fault("WellFormed");
        };
        let is_open = operation.tag_name().name() == "GetSystemDateAndTime";
        match self.realm.login.as_ref().filter(|_| !is_open) {
            Some(_) if self.config.wants_digest && !self.realm.admits(&request) => {
                return self.realm.challenge();
            }
            Some(_) if self.config.wants_digest => {}
            Some(login) if self.nonces.admit(document.root(), login, self.now()).is_none() => {
                return fault("NotAuthorized");
            }
            _ => {}
        }
        match services::answer(self, request.uri.path(), operation) {
            Ok(body) => soap(StatusCode::OK, &body),
            Err(code) => fault(code),
        }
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
