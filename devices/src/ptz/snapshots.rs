//! A camera's web server.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{Gimbal, Login, Realm};
use crate::fault::misbehave;
use crate::{Error, Faults};

/// The video encoder beside a VISCA or Pelco-D head, which serves `/snapshot.jpg`.
pub struct Snapshots {
    address: SocketAddr,
    _server: AbortOnDropHandle<()>,
}

impl Snapshots {
    /// Starts to listen. With a login, it asks for it by HTTP Digest.
    pub async fn start(
        gimbal: Gimbal,
        listen: SocketAddr,
        login: Option<Login>,
        faults: Faults,
    ) -> Result<Self, Error> {
        let routes = move |_| snapshot(gimbal.clone(), Arc::new(Realm::new(login.clone())));
        let (address, _server) = serve(listen, faults, routes).await?;
        Ok(Self { address, _server })
    }

    /// Where a picture is fetched.
    pub fn url(&self) -> String {
        format!("http://{}/snapshot.jpg", self.address)
    }
}

fn snapshot(gimbal: Gimbal, realm: Arc<Realm>) -> Router {
    let answer = async move |request: Request| match realm.admits(&request.into_parts().0) {
        true => picture(&gimbal).await,
        false => realm.challenge(),
    };
    Router::new().route("/snapshot.jpg", get(answer))
}

/// Fires the shutter, and answers with the JPEG.
pub async fn picture(gimbal: &Gimbal) -> Response {
    let frame = gimbal.expose();
    match tokio::task::spawn_blocking(move || frame.jpeg()).await {
        Ok(Ok(jpeg)) => ([(CONTENT_TYPE, "image/jpeg")], jpeg).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// Serves what `routes` makes at each start. The port is closed while there is no power.
pub async fn serve(
    listen: SocketAddr,
    faults: Faults,
    routes: impl Fn(SocketAddr) -> Router + Send + Sync + 'static,
) -> Result<(SocketAddr, AbortOnDropHandle<()>), Error> {
    let bound = TcpListener::bind(listen).await.and_then(|it| Ok((it.local_addr()?, it)));
    let (address, listener) = bound.map_err(Error::cannot(format!("listen on {listen}")))?;
    let server = tokio::spawn(async move {
        let mut first = Some(listener);
        loop {
            let run = async {
                let listener = match first.take() {
                    Some(listener) => listener,
                    None => TcpListener::bind(address).await?,
                };
                let misbehave = middleware::from_fn_with_state(faults.clone(), misbehave);
                axum::serve(listener, routes(address).layer(misbehave)).await
            };
            if let Some(Err(error)) = faults.while_powered(run).await {
                return tracing::error!(%address, %error, "a camera's web server stopped");
            }
        }
    });
    Ok((address, AbortOnDropHandle::new(server)))
}
