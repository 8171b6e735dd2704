//! Gives each request a challenge of its own.
//!
//! An MPP buyer derives its nonce from the challenge, and `mppx` makes the same one twice within a millisecond. Two
//! purchases of one wallet would then have one authorization, and the second would be taken for the first, sent again.

use std::{sync::Arc, time::Duration};

use axum::extract::Request;
use http::header::WWW_AUTHENTICATE;
use tokio::time::sleep;
use x402_idempotency::{guard::Outcome, mpp};

use crate::{
    app::{App, FORWARDED_FOR, RequestCopy},
    recent::Recent,
};

/// The longest pause before each further try. Each is drawn at random, so that the requests come apart.
const PAUSES_MS: [u64; 5] = [10, 20, 40, 80, 160];

#[derive(Default)]
pub(crate) struct Challenges(Recent<()>);

impl Challenges {
    /// Forwards a request with no payment. If its challenge has gone to the same address before, the app is asked again.
    pub(crate) async fn pass(&self, app: &Arc<App>, request: Request) -> Outcome {
        let (copy, request) = RequestCopy::of(request);
        let mut outcome = app.pass(request).await;
        for longest in PAUSES_MS {
            let Some(body) = self.is_repeated(&outcome, &copy).then(|| copy.body()).flatten() else { break };
            sleep(Duration::from_millis(rand::random_range(1..=longest))).await;
            outcome = app.pass(Request::from_parts(copy.head.clone(), body)).await;
        }
        outcome
    }

    fn is_repeated(&self, outcome: &Outcome, request: &RequestCopy) -> bool {
        let Outcome::Challenge(challenge) = outcome else { return false };
        let offers: Vec<_> = challenge.headers().get_all(WWW_AUTHENTICATE).iter().collect();
        mpp::has_challenge(challenge.headers())
            && self.0.insert(self.0.key((offers, request.head.headers.get(FORWARDED_FOR))), ()).is_some()
    }
}
