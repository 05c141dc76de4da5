//! Signs an alarm as the Standard Webhooks specification says.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::domain::delivery::Receiver;
use crate::events::Millis;

/// Returns the receiver's configured headers and the standard ones. The signature is left out if
/// the receiver has no secret.
pub fn headers(receiver: &Receiver, id: &str, now: Millis, body: &[u8]) -> Vec<(String, String)> {
    let timestamp = (now / 1_000).to_string();
    let signature = receiver.key().ok().flatten().map(|key| {
        let mut mac = Hmac::<Sha256>::new_from_slice(&key).expect("HMAC takes a key of any length");
        [id.as_bytes(), b".", timestamp.as_bytes(), b".", body]
            .into_iter()
            .for_each(|part| mac.update(part));
        ("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes())))
    });
    let standard = [("webhook-id", id.to_owned()), ("webhook-timestamp", timestamp)]
        .into_iter()
        .chain(signature);
    let own =
        receiver.headers.iter().map(|(name, secret)| (name.clone(), secret.text().to_owned()));
    own.chain(standard.map(|(name, value)| (name.to_owned(), value))).collect()
}
