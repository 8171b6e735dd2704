//! `x402-idempotency-reqwest`.

use std::{
    fmt::{Debug, Display},
    time::Duration,
};

use reqwest::{ClientBuilder, Request, Response, StatusCode, Url};
use x402_idempotency::{
    Authorization,
    store::{Key, MemoryStore, StoreError},
};
use x402_idempotency_reqwest::{
    BuildError, Buyer, BuyerBuilder, Error, Journal, MayPayTwiceAfterRestart, Outcome, Purchase,
    PurchaseName, Standing, Undelivered,
};
use x402_types::scheme::client::{PaymentSelector, X402SchemeClient};

use crate::{any, engine::OwnResolver, spawnable, store::OwnStore};

has!(Buyer: Clone + Debug + reqwest_middleware::Middleware);
has!(BuyerBuilder: Debug);
has!(Journal, PurchaseName: Clone + Debug);
has!(MayPayTwiceAfterRestart: Copy + Debug);
has!(Purchase: Clone + Debug + Display);
has!(Standing: Copy + Debug + Eq);
has!(Outcome: Debug + Display);
has!(BuildError, Undelivered: std::error::Error);
has!(Error: std::error::Error + From<StoreError>);

fn set_up(scheme: impl X402SchemeClient + 'static, selector: impl PaymentSelector + 'static, time: Duration) {
    let _: Journal = Journal::volatile(MemoryStore::default(), MayPayTwiceAfterRestart);
    let builder: BuyerBuilder = Buyer::builder(Journal::new(OwnStore).record_ttl(time))
        .register(scheme)
        .selector(selector)
        .resolver(OwnResolver)
        .trust_lookup(any::<Url>(), "")
        .clock_skew(time)
        .client(any::<ClientBuilder>())
        .lease(time)
        .patience(time)
        .timeout(time);
    let _: Result<Buyer, BuildError> = builder.build();
    let _: [PurchaseName; 2] = [PurchaseName::new(""), PurchaseName::new(String::new())];
}

fn buying(buyer: Buyer, request: Request, purchase: Purchase) {
    spawnable(async move {
        let _: Result<Outcome, Error> = buyer.purchase("", request).await;
        let _: Result<Purchase, Error> = buyer.resolve("").await;
        let journal: &Journal = buyer.journal();
        let _: Result<Option<Purchase>, Error> = journal.get("").await;
        let _: Result<Vec<Result<Purchase, Error>>, Error> = journal.open_purchases().await;
        let _: Result<Purchase, Error> = journal.mark_settled(&purchase, "").await;
        let _: Result<Purchase, Error> = journal.release(&purchase).await;
        let _: Result<Purchase, Error> = journal.force_release(&purchase).await;
    });
}

fn outcomes(outcome: Outcome, undelivered: Undelivered) {
    let _: fn(Outcome) -> Result<Response, Undelivered> = Outcome::into_response;
    let _: fn(&reqwest_middleware::Error) -> Option<&Undelivered> = Undelivered::find;
    let _: [fn(Undelivered) -> Outcome; 3] = [Outcome::Settled, Outcome::NotSettled, Outcome::Unresolved];
    let [purchase, _]: [&Purchase; 2] = [outcome.purchase(), undelivered.purchase()];
    let _: (&str, &str, &Url, Standing) =
        (purchase.name(), purchase.method(), purchase.url(), purchase.standing());
    let _: (Option<&str>, Option<Authorization>) = (purchase.transaction(), purchase.authorization());
    let _: (Option<StatusCode>, Option<Response>) = (undelivered.status(), undelivered.into_answer());
    let _ = [Standing::Claimed, Standing::Unresolved, Standing::Settled, Standing::NotSettled];
    if let Outcome::Delivered { purchase, response, .. } = outcome {
        drop::<(Purchase, Response)>((purchase, response));
    }
}

fn errors(error: Error) {
    use Error::*;
    let _ = [InvalidName, Unnamed, StreamingBody, OwnPayment];
    match error {
        Conflict { name, part, .. } => drop::<(String, &'static str)>((name, part)),
        NotFound { name, .. } | Changed { name, .. } | CanStillSettle { name, .. } => drop::<String>(name),
        Unreadable { key, .. } => _ = Some::<Key>(key),
        Journal { source, .. } => drop::<StoreError>(source),
        _ => {}
    }
}
