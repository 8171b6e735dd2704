//! Puts one question to several nodes.

use std::time::Duration;

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::sync::{Mutex, MutexGuard};
use x402_idempotency::Resolution;

use crate::{endpoint::Endpoint, family::Family};

const HEAD_START: Duration = Duration::from_secs(1);

/// Gives the first node that is ready a question to itself for a second, which spares the others' quotas.
#[derive(Default)]
pub struct HeadStart(Mutex<()>);

impl HeadStart {
    /// Hold the result while the node is asked.
    pub async fn wait(&self) -> Option<MutexGuard<'_, ()>> {
        tokio::time::timeout(HEAD_START, self.0.lock()).await.ok()
    }
}

/// Runs each node's inquiry, which gives `None` if the node serves another network.
///
/// The result is the first proof, or else "open", or else an error, or else `None`.
pub async fn first_proof<E>(
    family: Family,
    inquiries: Vec<(&Endpoint, impl Future<Output = Result<Option<Resolution>, E>>)>,
) -> Result<Option<Resolution>, E> {
    let (mut pending, mut answers) = (Vec::new(), FuturesUnordered::new());
    for (node, inquiry) in inquiries {
        if node.family() != Some(family.other()) {
            pending.push(node);
            answers.push(async move { (node, inquiry.await) });
        }
    }
    let (mut is_open, mut failure) = (false, None);
    while let Some((node, answer)) = answers.next().await {
        pending.retain(|other| !std::ptr::eq(*other, node));
        match (answer, node.family()) {
            // A node that has fallen behind says this too, so the others are heard.
            (Ok(Some(Resolution::Open)), _) => is_open = true,
            (Ok(Some(proof)), _) => return Ok(Some(proof)),
            (Err(error), Some(known)) if known == family => failure = Some(error),
            // One that has not named its chain may be of the other family, so its error matters least.
            (Err(error), None) => failure = failure.or(Some(error)),
            _ => {}
        }
        if is_open && pending.iter().all(|node| node.is_stalled()) {
            break;
        }
    }
    if is_open { Ok(Some(Resolution::Open)) } else { failure.map_or(Ok(None), Err) }
}
