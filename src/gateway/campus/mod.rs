//! The gateway among other nodes: it carries its bridges' rows, and looks after what it deploys.

mod directory;
mod here;
mod manager;
mod post;
mod requests;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Handle;

/// It is boxed so that a build without the feature keeps none of its code.
pub fn run(handle: &Handle) -> BoxFuture<'_, ()> {
    if !cfg!(feature = "campus") {
        return async {}.boxed();
    }
    async move { _ = tokio::join!(post::run(handle), manager::run(handle)) }.boxed()
}
