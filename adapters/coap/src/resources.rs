//! Turns the convention's requests into requests for one device's resources.

use std::sync::Arc;

use coap_lite::CoapOption;
use tokio::sync::Mutex;
use transom_sdk::plain;

use crate::client::Client;
use crate::content;
use crate::failure::Failure;
use crate::links::{self, Link};
use crate::mapping::Mapping;
use crate::message::{self, Request};

pub struct Resources {
    pub mapping: Arc<Mapping>,
    /// What the device lists, once a path has had to be looked up.
    links: Mutex<Option<Vec<Link>>>,
}

impl Resources {
    pub fn new(mapping: Arc<Mapping>) -> Self {
        Self { mapping, links: Mutex::default() }
    }

    /// The request for a function or an event. `key` is there for an action, and only then.
    pub async fn request(
        &self,
        client: &Client,
        member: &str,
        mut plain: plain::Request,
        key: Option<&str>,
    ) -> Result<Request, Failure> {
        let member = self.mapping.member(member);
        plain.target = match &member.resource_type {
            None => format!("{}{}", client.target.prefix, plain.target),
            Some(wanted) => {
                let path = self.path_of(client, wanted).await?;
                let unlisted =
                    || Failure::refused(format!("it lists no resource of type `{wanted}`"));
                with_query_of(path.ok_or_else(unlisted)?, &plain.target)
            }
        };
        let mut request =
            Request::new(plain, &client.target, key.filter(|_| self.mapping.sends_key))?;
        request.is_action = key.is_some();
        if let Some(format) = member.accept {
            message::set_number(&mut request.head, CoapOption::Accept, format);
        }
        let format = message::number(&request.head, CoapOption::ContentFormat);
        if self.mapping.sends_cbor && format == Some(content::JSON) {
            request.body = content::json_as_cbor(&request.body).map_err(Failure::refused)?;
            message::set_number(&mut request.head, CoapOption::ContentFormat, content::CBOR);
        }
        Ok(request)
    }

    /// Whether the device now lists every type of resource that is asked for.
    pub async fn are_listed(&self, client: &Client) -> Result<bool, Failure> {
        self.forget();
        for wanted in self.mapping.resource_types() {
            if self.path_of(client, wanted).await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// After a failure the list is read again: new firmware may have moved a resource.
    pub fn forget(&self) {
        if let Ok(mut links) = self.links.try_lock() {
            *links = None;
        }
    }

    async fn path_of(&self, client: &Client, wanted: &str) -> Result<Option<String>, Failure> {
        let mut links = self.links.lock().await;
        if links.is_none() {
            *links = Some(links::fetch(client).await?);
        }
        let link = links.iter().flatten().find(|link| link.types.iter().any(|rt| rt == wanted));
        Ok(link.map(|link| link.path.clone()))
    }
}

fn with_query_of(path: String, target: &str) -> String {
    match target.split_once('?') {
        Some((_, query)) => format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' }),
        None => path,
    }
}
