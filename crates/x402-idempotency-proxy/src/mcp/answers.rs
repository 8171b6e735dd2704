//! The room for the app's answers to paid calls, each of which is held whole. One that finds none waits unread.

use std::sync::{Arc, Mutex};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{app::SilenceTimer, lock::lock};

/// Of a reply and all that comes before it.
pub(super) const MAX_ANSWER_BYTES: usize = 64 << 20;
/// How many times over a reply can be in memory while it is being read.
const COPIES: usize = 3;

/// An answer's length is not known, so past `from` it takes room for one of `up_to`. It waits only for a later class than
/// any that it holds, so some answer can always end.
struct Class {
    from: usize,
    up_to: usize,
    budget: Arc<Semaphore>,
}

#[derive(Clone)]
pub(super) struct AnswerBudget {
    classes: Arc<[Class; 2]>,
    /// For whole answers with no receipt, whose readers must not hold up a buyer.
    unpaid: Arc<Semaphore>,
}

/// What one answer has taken.
#[derive(Clone, Default)]
pub(super) struct Share(Arc<Mutex<Taken>>);

#[derive(Default)]
struct Taken {
    length: usize,
    permit: Option<OwnedSemaphorePermit>,
}

struct Counted {
    data: Vec<u8>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl AnswerBudget {
    pub(super) fn new() -> Self {
        let class = |from, up_to, budget| Class { from, up_to, budget: Arc::new(Semaphore::new(budget)) };
        let classes = [class(64 << 10, 1 << 20, 48 << 20), class(1 << 20, MAX_ANSWER_BYTES, 256 << 20)];
        Self { classes: Arc::new(classes), unpaid: Arc::new(Semaphore::new(MAX_ANSWER_BYTES)) }
    }

    /// The same body, which gives more only when there is room for it. That wait is not the app's.
    pub(super) fn admit(&self, body: Body, silence: SilenceTimer) -> (Body, Share) {
        let share = Share::default();
        let state = (body.into_data_stream(), self.clone(), share.clone(), silence);
        let chunks = stream::unfold(state, async |(mut chunks, budget, share, silence)| {
            let chunk = chunks.next().await?;
            let before = lock(&share.0).length;
            let after = before + chunk.as_ref().map_or(0, Bytes::len);
            lock(&share.0).length = after;
            if let Some(class) = budget.classes.iter().rfind(|class| (before..after).contains(&class.from)) {
                share.shrink_to(before);
                let wanted = u32::try_from(class.up_to * COPIES).unwrap_or(u32::MAX);
                let permit = silence.suspended_for(class.budget.clone().acquire_many_owned(wanted)).await;
                lock(&share.0).permit = permit.ok();
            }
            Some((chunk, (chunks, budget, share, silence)))
        });
        (Body::from_stream(chunks), share)
    }

    /// Gives back all of `share` but the room for `data`, which keeps that until the last of it is dropped. `None` if an
    /// unpaid answer finds no room.
    pub(super) fn keep(&self, share: &Share, mut data: Vec<u8>, is_paid: bool) -> Option<Bytes> {
        data.shrink_to_fit();
        share.shrink_to(data.len());
        let mut permit = lock(&share.0).permit.take();
        if permit.is_some() && !is_paid {
            permit = Some(self.unpaid.clone().try_acquire_many_owned(data.len().try_into().ok()?).ok()?);
        }
        Some(Bytes::from_owner(Counted { data, _permit: permit }))
    }
}

impl Share {
    /// What was read has been passed on.
    pub(super) fn clear(&self) {
        *lock(&self.0) = Taken::default();
    }

    fn shrink_to(&self, bytes: usize) {
        let permit = &mut lock(&self.0).permit;
        *permit = permit.take().and_then(|mut whole| whole.split(bytes));
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use axum::body::to_bytes;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_long_answer_waits_for_room_and_holds_up_no_short_one() {
        let (budget, silence) = (AnswerBudget::new(), SilenceTimer::new(Duration::from_secs(60)));
        let read = async |length| {
            let (body, share) = budget.admit(vec![0; length].into(), silence.clone());
            budget.keep(&share, to_bytes(body, usize::MAX).await.unwrap().into(), true).unwrap()
        };
        let (body, share) = budget.admit(vec![0; 60 << 20].into(), silence.clone());
        let _unpaid = budget.keep(&share, to_bytes(body, usize::MAX).await.unwrap().into(), false).unwrap();
        let (first, _second) = (read(60 << 20).await, read(60 << 20).await);
        let mut third = std::pin::pin!(read(60 << 20));
        tokio::select! {
            _ = &mut third => panic!("there was no room"),
            ran_out = timeout(Duration::from_secs(600), silence.run_out()) => assert!(ran_out.is_err()),
        }
        assert_eq!(read(1 << 20).await.len(), 1 << 20);
        drop(first);
        assert_eq!(third.await.len(), 60 << 20);
    }
}
