//! A request's body, within bounds on its size, its time, and the memory that all bodies take.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Shared;
use super::problem::Problem;

const MAX_BYTES: usize = 16 << 20;
const MAX_BYTES_IN_ALL: usize = 4 * MAX_BYTES;
const MAX_TIME: Duration = Duration::from_secs(120);

/// The bytes that bodies may still take.
#[derive(Clone)]
pub struct Room(Arc<Semaphore>);

impl Default for Room {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_BYTES_IN_ALL)))
    }
}

/// A whole body. It counts against the [`Room`] until it is dropped.
#[derive(Default)]
pub struct Upload {
    pub bytes: Vec<u8>,
    share: Option<OwnedSemaphorePermit>,
}

impl Upload {
    fn extend(&mut self, chunk: &[u8], room: &Room) -> Result<(), Problem> {
        if self.bytes.len() + chunk.len() > MAX_BYTES {
            let detail = format!("a body holds at most {MAX_BYTES} bytes");
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
        }
        let more = room.0.clone().try_acquire_many_owned(chunk.len() as u32).map_err(|_| {
            let detail = "too many large requests are under way; try again";
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
        })?;
        match &mut self.share {
            Some(share) => share.merge(more),
            None => self.share = Some(more),
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }
}

impl FromRequest<Shared> for Upload {
    type Rejection = Problem;

    async fn from_request(request: Request, shared: &Shared) -> Result<Self, Problem> {
        let mut chunks = request.into_body().into_data_stream();
        let read = async move {
            let mut upload = Self::default();
            while let Some(chunk) = chunks.next().await {
                upload.extend(&chunk.map_err(Problem::bad_request)?, &shared.uploads)?;
            }
            Ok(upload)
        };
        tokio::time::timeout(MAX_TIME, read).await.unwrap_or_else(|_| {
            let detail = format!("the body did not arrive within {MAX_TIME:?}");
            Err(Problem::new(StatusCode::REQUEST_TIMEOUT, detail))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_share_their_room_and_give_it_back() {
        let room = Room(Arc::new(Semaphore::new(10)));
        let (mut first, mut second) = (Upload::default(), Upload::default());
        assert!(first.extend(&[0; 4], &room).is_ok() && first.extend(&[0; 4], &room).is_ok());
        assert!(second.extend(&[0; 4], &room).is_err());
        drop(first);
        assert!(second.extend(&[0; 10], &room).is_ok());
    }
}
