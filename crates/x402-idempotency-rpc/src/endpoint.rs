use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use reqwest::Url;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, MutexGuard, watch},
    time::{Instant, sleep, timeout},
};

use crate::{
    error::{Error, InvalidUrl},
    family::Family,
    pace::Pace,
    transport::{self, Answer},
};

/// How long a node that made a call wait in vain counts as stalled.
const STALLED_FOR: Duration = Duration::from_secs(60);
/// How long a patient client waits for a rate limit. It outlasts the longest pause that is honoured.
const PATIENCE: Duration = Duration::from_secs(70);
/// A patient client's pauses before it makes a call again.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(500)];
/// A shorter part of a URL is taken for a word such as `v2`, and not for a key.
const SHORTEST_KEY: usize = 6;

/// A node's URL. Clones share their connections, their pace, and what they have learnt of the node's family.
// The URL may hold an API key.
#[derive(Clone, derive_more::Debug)]
#[debug("Endpoint {{ .. }}")]
pub struct Endpoint {
    shared: Arc<Shared>,
    timeout: Option<Duration>,
}

struct Shared {
    http: reqwest::Client,
    url: Url,
    pace: Pace,
    family: OnceLock<Family>,
    stalled_at: watch::Sender<Option<Instant>>,
}

impl Endpoint {
    /// Sends nothing yet, and fails only if `url` is not an `http` or `https` URL.
    pub fn from_url(url: &str) -> Result<Self, InvalidUrl> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let shared = Shared {
            url: url.ok_or(InvalidUrl)?,
            http: reqwest::Client::new(),
            pace: Pace::new(),
            family: OnceLock::new(),
            stalled_at: watch::Sender::new(None),
        };
        Ok(Self { shared: shared.into(), timeout: None })
    }

    /// Replaces the family's time limit, for a test that cannot wait for it.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Starts a run of calls, with a time limit of its own.
    pub fn client(&self, family: Family) -> Client {
        let limit = self.timeout.unwrap_or(family.timeout);
        Client {
            node: self.shared.clone(),
            family,
            limit,
            used: watch::Sender::default(),
            is_patient: false,
            max_answer_bytes: family.max_answer_bytes,
        }
    }

    /// A client for long work that no buyer waits for. Each call has the time limit to itself, waits out a long rate
    /// limit, and is made again if its connection is lost or a gateway fails.
    pub fn patient_client(&self, family: Family) -> Client {
        Client { is_patient: true, ..self.client(family) }
    }

    /// Its kind of chain, once it has named its own.
    pub fn family(&self) -> Option<Family> {
        self.shared.family.get().copied()
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.shared.stalled_at.borrow().is_some_and(|at| at.elapsed() < STALLED_FOR)
    }
}

/// A run of calls, for which the node has one time limit in all. Waiting out a rate limit is not counted, but no
/// call waits longer than the limit either.
pub struct Client {
    node: Arc<Shared>,
    family: Family,
    limit: Duration,
    used: watch::Sender<Duration>,
    is_patient: bool,
    max_answer_bytes: usize,
}

impl Client {
    /// Makes one call, and makes it again for as long as a rate limit refuses it.
    pub async fn call<T: DeserializeOwned>(&self, method: &'static str, params: Value) -> Result<T, Error> {
        for pause in RETRY_PAUSES.into_iter().filter(|_| self.is_patient) {
            match self.send(method, &params).await {
                Err(Error::Unreachable(..)) => sleep(pause).await,
                Err(Error::Failed(_, reason)) if transport::is_gateway_error(&reason) => sleep(pause).await,
                answer => return answer,
            }
        }
        self.send(method, &params).await
    }

    async fn send<T: DeserializeOwned>(&self, method: &'static str, params: &Value) -> Result<T, Error> {
        let Shared { http, url, pace, stalled_at, .. } = &*self.node;
        let (asked, patience) = (Instant::now(), if self.is_patient { PATIENCE } else { self.limit });
        while let Some(sent) = pace.wait(patience.saturating_sub(asked.elapsed())).await {
            let left = self.limit.saturating_sub(*self.used.borrow());
            let sending = transport::send(http.post(url.clone()), method, params, self.max_answer_bytes);
            let answer = timeout(left, sending).await;
            if !self.is_patient {
                self.used.send_modify(|used| *used += sent.elapsed());
            }
            let result = match answer {
                Ok(Ok(Answer::Result(result))) => Ok(result),
                Ok(Err(Error::Failed(method, reason))) => {
                    Err(Error::Failed(method, without_keys(reason, url)))
                }
                Ok(Err(error)) => Err(error),
                Ok(Ok(Answer::RateLimit(pause))) => {
                    pace.refused(sent, pause);
                    continue;
                }
                Err(_) => {
                    // With little time left, a busy node is no stalled one.
                    if left > self.limit / 2 {
                        stalled_at.send_replace(Some(Instant::now()));
                    }
                    return Err(Error::Timeout(self.limit));
                }
            };
            pace.answered();
            stalled_at.send_replace(None);
            return result;
        }
        stalled_at.send_replace(Some(Instant::now()));
        Err(Error::RateLimited(method))
    }

    /// Refuses longer answers, for a caller that can then ask for less.
    #[must_use]
    pub fn with_answers_up_to(self, max_answer_bytes: usize) -> Self {
        Self { max_answer_bytes, ..self }
    }

    /// Asks for the node's chain id or genesis hash. A node that refuses is asked the other family's question, since
    /// only an answer to that tells it from a node that is failing.
    pub async fn identity(&self) -> Result<String, Error> {
        if self.node.family.get().is_some_and(|known| *known != self.family) {
            return Err(Error::OtherFamily);
        }
        let identity = self.identity_as(self.family).await;
        if matches!(identity, Err(Error::Failed(..)))
            && self.node.family.get().is_none()
            && self.identity_as(self.family.other()).await.is_ok()
        {
            return Err(Error::OtherFamily);
        }
        identity
    }

    async fn identity_as(&self, family: Family) -> Result<String, Error> {
        let answer: Value = self.call(family.identity_method, json!([])).await?;
        let identity = answer.as_str().map_or_else(|| answer.to_string(), str::to_owned);
        if !family.is_identity(&identity) {
            return Err(Error::Failed(family.identity_method, "the answer names no chain".into()));
        }
        self.node.family.get_or_init(|| family);
        Ok(identity)
    }

    /// Takes a lock that another run may hold while it calls this node.
    pub async fn lock<'a, T>(&self, mutex: &'a Mutex<T>) -> Result<MutexGuard<'a, T>, Error> {
        timeout(self.limit, mutex.lock()).await.map_err(|_| Error::Timeout(self.limit))
    }
}

/// A node's error can quote the URL, or the key that it refuses.
fn without_keys(text: String, url: &Url) -> String {
    let parts = url.as_str().split(['/', '?', '&', '=', '@', ':']).filter(|part| part.len() >= SHORTEST_KEY);
    parts.fold(text, |text, part| text.replace(part, "..."))
}
