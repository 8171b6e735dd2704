use std::{sync::Arc, time::Duration};

use http::HeaderMap;
use reqwest::{Client, ClientBuilder, Request, Url, redirect::Policy};
use x402_idempotency::{ByHand, Resolver};
use x402_reqwest::ClientSchemes;
use x402_types::scheme::client::{FirstMatch, PaymentSelector, X402SchemeClient};

use crate::{
    BuildError, Error, Journal, Outcome, Purchase,
    attempt::{Attempt, Settings},
    ceilings::Ceilings,
    proof::{Lookup, Provers},
    record::State,
    signers::Signers,
};

const SHORTEST_LEASE: Duration = Duration::from_millis(30);

/// Makes purchases and keeps them in a [`Journal`]. Clones are cheap, and share everything.
#[derive(Clone, derive_more::Debug)]
#[debug("Buyer {{ journal: {:?}, .. }}", settings.journal)]
pub struct Buyer {
    /// Follows no redirect. Only [`BuyerBuilder::build`] makes it, and nothing else sends a payment.
    client: Client,
    settings: Arc<Settings>,
}

/// Sets up a [`Buyer`].
#[derive(derive_more::Debug)]
#[debug("BuyerBuilder {{ journal: {:?}, .. }}", settings.journal)]
#[must_use]
pub struct BuyerBuilder {
    client: ClientBuilder,
    settings: Settings,
}

impl Buyer {
    /// Starts with no signer, no resolver and no trusted lookup.
    pub fn builder(journal: Journal) -> BuyerBuilder {
        let settings = Settings {
            journal,
            signers: Signers {
                schemes: ClientSchemes::default(),
                selector: Box::new(FirstMatch),
                ceilings: Ceilings::default(),
            },
            provers: Provers {
                resolver: Box::new(ByHand),
                lookups: Vec::new(),
                clock_skew: Duration::from_secs(60),
            },
            lease: Duration::from_secs(15),
            patience: Duration::from_secs(30),
            timeout: Duration::from_secs(10 * 60),
        };
        BuyerBuilder { client: Client::builder(), settings }
    }

    /// Makes the purchase of this name, or resumes it.
    ///
    /// Take the name from something that outlives a crash, such as an order or a job: a name made up
    /// at each start protects nothing. It stands for one method, URL, `Content-Type`, `Range` and
    /// body, byte for byte. It is never sent to the seller.
    ///
    /// One call saves at most one new authorization. A settled purchase sends its old payment again,
    /// for a seller that replays. Dropping the future is as safe as a crash.
    pub async fn purchase(&self, name: &str, request: Request) -> Result<Outcome, Error> {
        Attempt::new(&self.client, &self.settings, name, request)?.run().await
    }

    /// Asks the resolver and any trusted lookup about an unresolved purchase, and records what they
    /// prove. It signs nothing and sends no payment, so it suits a purchase that you no longer want.
    ///
    /// The lookup gets none of the request's headers here. If the request had any that could select
    /// a seller's scope, `no_record` proves nothing.
    pub async fn resolve(&self, name: &str) -> Result<Purchase, Error> {
        let Settings { journal, provers, .. } = &*self.settings;
        let purchase = journal.get(name).await?.ok_or_else(|| Error::NotFound { name: name.to_owned() })?;
        let known = purchase.record();
        if let State::Signed(payment) = &known.state
            && let Some(finding) =
                provers.ask(&self.client, payment, &known.identifier, HeaderMap::new()).await
        {
            let (record, _) = journal.amend(known, |record| record.learn(payment, &finding)).await?;
            return Ok(Purchase::new(record));
        }
        Ok(purchase)
    }

    /// The journal, to list open purchases or to resolve one by hand.
    pub fn journal(&self) -> &Journal {
        &self.settings.journal
    }
}

impl BuyerBuilder {
    /// Adds a signer for one scheme and version, as `X402Client::register` does.
    pub fn register(mut self, scheme: impl X402SchemeClient + 'static) -> Self {
        self.settings.signers.schemes.push(scheme);
        self
    }

    /// The most that one purchase may cost, in millionths of a USDC; 1 USDC by default. No other token is paid unless it is
    /// [allowed](Self::allow_token). An `upto` offer counts at the most that it could cost.
    ///
    /// With no offer within it, nothing is signed and the purchase is not settled. A payment that is
    /// already in the journal is sent again whatever the ceiling, since it may have settled.
    pub fn max_amount(mut self, units: u128) -> Self {
        self.settings.signers.ceilings.usdc = Some(units);
        self
    }

    /// Also pays in `asset` on `network`, such as `eip155:8453`, up to this many of its smallest units for one purchase.
    pub fn allow_token(mut self, network: &str, asset: &str, max_units: u128) -> Self {
        self.settings.signers.ceilings.allow(network, asset, max_units);
        self
    }

    /// Chooses among the offers that a signer accepts and that are within their [ceiling](Self::max_amount).
    /// The default takes the first.
    ///
    /// It never sees an EVM offer of `exact` or `upto` that is to be signed for another contract than
    /// its token, or whose transfer method is neither EIP-3009 nor Permit2.
    pub fn selector(mut self, selector: impl PaymentSelector + 'static) -> Self {
        self.settings.signers.selector = Box::new(selector);
        self
    }

    /// Asks the chain when a seller's answer proves nothing. The default is to go without, and an
    /// unresolved purchase then waits for a receipt, a trusted lookup or a person.
    pub fn resolver(mut self, resolver: impl Resolver) -> Self {
        self.settings.provers.resolver = Box::new(resolver);
        self
    }

    /// Believes the outcome lookup at `path`, on the origin of `routes`, about purchases from URLs
    /// under `routes`. The lookup is sent the request's credentials.
    ///
    /// Its `no_record` counts as proof only after the authorization has expired, and only as far back
    /// as the seller remembers. A seller that lies, or that sells under `routes` without keeping
    /// records, can then be paid twice.
    pub fn trust_lookup(mut self, routes: Url, path: &str) -> Self {
        self.settings.provers.lookups.push(Lookup { routes, path: path.to_owned() });
        self
    }

    /// How far this machine's clock may be from the chain's, and from that of others on the journal.
    /// Only `no_record` depends on it. The default is 60 seconds.
    pub fn clock_skew(mut self, skew: Duration) -> Self {
        self.settings.provers.clock_skew = skew;
        self
    }

    /// Sets TLS, proxies, default headers and the like for purchases. Its redirect policy is replaced:
    /// a built `reqwest::Client` would carry a payment to wherever a redirect points.
    pub fn client(mut self, client: ClientBuilder) -> Self {
        self.client = client;
        self
    }

    /// How long others wait for a call that died. The default is 15 seconds. Too short a lease sends
    /// the one payment from two places at once; it never makes a second.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease.max(SHORTEST_LEASE);
        self
    }

    /// How long a call goes on starting new tries, or waiting for another call. The default is 30
    /// seconds, and zero means one try. Keep it above the lease.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.settings.patience = patience;
        self
    }

    /// When a call stops waiting for the head of an answer, counted from the call's start. The default
    /// is 10 minutes. A seller that does not replay loses you a response that is cut off.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// Fails if the HTTP client cannot be built.
    pub fn build(self) -> Result<Buyer, BuildError> {
        let client = self.client.redirect(Policy::none()).build().map_err(BuildError)?;
        Ok(Buyer { client, settings: Arc::new(self.settings) })
    }
}
