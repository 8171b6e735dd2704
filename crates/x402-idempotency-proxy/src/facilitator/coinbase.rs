//! Bearer tokens for Coinbase's facilitator, as `@coinbase/cdp-sdk` makes them.

use std::time::UNIX_EPOCH;

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair},
};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use http::{HeaderValue, Method};
use reqwest::Url;
use rustls_pki_types::{PrivateKeyDer, pem::PemObject};
use serde_json::json;
use x402_idempotency::BoxError;

use crate::error::SetupError;

const LIFETIME_SECONDS: u64 = 120;

pub(super) struct CoinbaseKey {
    id: String,
    signer: Signer,
}

enum Signer {
    Ecdsa(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
}

impl CoinbaseKey {
    pub(super) fn new(id: &str, secret: &str) -> Result<Self, SetupError> {
        if id.trim().is_empty() {
            return Err(SetupError::Credentials("the Coinbase key's id is empty"));
        }
        let signer = Signer::read(secret.trim()).ok_or(SetupError::Credentials(
            "the Coinbase key's secret is neither an Ed25519 key in base64 nor a P-256 key in PEM",
        ))?;
        Ok(Self { id: id.trim().to_owned(), signer })
    }

    /// An `Authorization` header that is good for this method and URL alone.
    pub(super) fn bearer(&self, method: &Method, url: &Url) -> Result<HeaderValue, BoxError> {
        let now = UNIX_EPOCH.elapsed()?.as_secs();
        let algorithm = match self.signer {
            Signer::Ecdsa(_) => "ES256",
            Signer::Ed25519(_) => "EdDSA",
        };
        let nonce = hex::encode(rand::random::<[u8; 16]>());
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let uri = format!("{method} {}{port}{}", url.host_str().unwrap_or_default(), url.path());
        let parts = [
            json!({ "alg": algorithm, "kid": self.id, "typ": "JWT", "nonce": nonce }),
            json!({
                "sub": self.id, "iss": "cdp", "uris": [uri], "iat": now, "nbf": now, "exp": now + LIFETIME_SECONDS,
            }),
        ];
        let message = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = match &self.signer {
            Signer::Ecdsa(key) => key.sign(&SystemRandom::new(), message.as_bytes())?,
            Signer::Ed25519(key) => key.sign(message.as_bytes()),
        };
        let mut value =
            HeaderValue::try_from(format!("Bearer {message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))?;
        value.set_sensitive(true);
        Ok(value)
    }
}

impl Signer {
    fn read(secret: &str) -> Option<Self> {
        if secret.starts_with("-----") {
            // A key that is copied from Coinbase's JSON file has its line breaks spelt out.
            let der = PrivateKeyDer::from_pem_slice(secret.replace("\\n", "\n").as_bytes()).ok()?;
            let key = EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, der.secret_der());
            return key.ok().map(Self::Ecdsa);
        }
        let bytes = BASE64_STANDARD.decode(secret).ok().filter(|bytes| bytes.len() == 64)?;
        let (seed, public) = bytes.split_at_checked(32)?;
        Ed25519KeyPair::from_seed_and_public_key(seed, public).ok().map(Self::Ed25519)
    }
}
