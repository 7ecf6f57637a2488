//! Publishing on behalf of a call.

use bytes::Bytes;
use rumqttc_v5::{Publish, PublishProperties, QoS};
use transom_sdk::{CallError, Error};

use crate::LARGEST_PAYLOAD;
use crate::client::{Connection, OnLoss, PublishResult, lost};

/// On MQTT 5, how long a broker may keep a command for a device that is away.
const EXPIRY_SECONDS: u32 = 10;

/// Sends a message once, never retained, and waits until the broker has it.
pub async fn send(
    connection: &Connection,
    topic: String,
    payload: Bytes,
    properties: PublishProperties,
) -> Result<(), CallError> {
    if payload.len() > LARGEST_PAYLOAD {
        return Err(CallError::Refused(Error::new("the message is larger than 16 MiB")));
    }
    connection.up().await.map_err(CallError::Unreachable)?;
    let properties =
        PublishProperties { message_expiry_interval: Some(EXPIRY_SECONDS), ..properties };
    let message = Publish::new(topic, QoS::AtLeastOnce, payload, Some(properties));
    let receipt = connection.outbox.publish(message, OnLoss::Abandon);
    match receipt.ok_or_else(|| CallError::Unreachable(lost()))?.await {
        Ok(PublishResult::Accepted) => Ok(()),
        Ok(PublishResult::NoSubscribers) => {
            Err(CallError::Unreachable(Error::new("no device listens on its topic")))
        }
        Ok(PublishResult::Refused(why)) => Err(CallError::Refused(why)),
        Err(_) => Err(CallError::Lost(lost())),
    }
}
