//! The command that changes a purchase.

use std::{
    io::{self, IsTerminal},
    time::SystemTime,
};

use serde_json::json;
use x402_idempotency::{
    BoxError, Resolution,
    operator::{Inspection, Operator, Standing},
};

use crate::{
    Ending,
    arguments::Order,
    chain::Chain,
    inspect::{confirm, find},
    output::{Output, as_text},
    report::{Report, date, standing},
    transaction,
};

/// What the chain says in favour of a release.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Proven {
    Nothing,
    /// It can no longer settle, but may have.
    Expired,
    Unpaid,
}

pub async fn run(operator: &Operator, order: &Order, output: Output) -> Result<Ending, BoxError> {
    let purchase = find(operator, &order.name).await?;
    if !matches!(purchase.standing(), Standing::Unresolved | Standing::Unproven) {
        let standing = standing(purchase.standing());
        return Err(format!("the purchase is {standing}, so there is nothing to resolve").into());
    }
    let (resolution, proven) = match (&order.rpc, &order.settled) {
        (Some(url), _) => ask_chain(url, order, &purchase).await?,
        (None, Some(text)) => (settled_by_hand(text, order, &purchase)?, Proven::Nothing),
        (None, None) => (Resolution::Never, Proven::Nothing),
    };

    let (outcome, transaction, text, ending) = match &resolution {
        Resolution::Settled { transaction, .. } => {
            operator.mark_settled(&purchase, transaction).await?;
            let mut text =
                format!("Settled by {}. The buyer will not be charged again.", as_text(transaction));
            if operator.inspect(purchase.key()).await?.is_some_and(|paid| paid.awaits_ledger()) {
                text += " Its sale is not in the ledger yet; the seller's next sweep books it.";
            }
            ("settled", Some(transaction), text, Ending::Done)
        }
        Resolution::Never => {
            release(operator, order, &purchase, proven).await?;
            ("released", None, "Released. The buyer's next retry pays anew.".to_owned(), Ending::Done)
        }
        _ => {
            let text = "Still unresolved: the chain proves nothing yet. Ask again once the authorization has \
                        expired and that block is final.";
            ("unresolved", None, text.to_owned(), Ending::NeedsAttention)
        }
    };
    output.print(
        &json!({ "key": purchase.key().to_string(), "outcome": outcome, "transaction": transaction }),
        &text,
    )?;
    Ok(ending)
}

async fn ask_chain(
    url: &str,
    order: &Order,
    purchase: &Inspection,
) -> Result<(Resolution, Proven), BoxError> {
    let authorization = purchase.authorization().ok_or("the purchase's payment cannot be read")?;
    let chain = Chain::of(&authorization, url, order.confirmations)?;
    match chain.ask(&authorization).await {
        Ok(Resolution::Never) => Ok((Resolution::Never, Proven::Unpaid)),
        Ok(Resolution::Settled { transaction, .. }) if order.release => {
            let transaction = as_text(&transaction);
            Err(format!("not released: {transaction} settled it. Leave out --release to record that").into())
        }
        _ if order.release && chain.has_expired(&authorization) => Ok((Resolution::Never, Proven::Expired)),
        Ok(_) if order.release => Ok((Resolution::Never, Proven::Nothing)),
        Ok(resolution) => Ok((resolution, Proven::Nothing)),
        Err(_) if order.force => Ok((Resolution::Never, Proven::Nothing)),
        Err(reason) => Err(format!("nothing was changed, since {reason}").into()),
    }
}

fn settled_by_hand(text: &str, order: &Order, purchase: &Inspection) -> Result<Resolution, BoxError> {
    let hash =
        transaction::read(text, purchase).map_err(|reason| format!("nothing was changed: {reason}"))?;
    // Scripts run this without --yes, and their standard input is not ours to read.
    let is_attended = io::stdin().is_terminal() && io::stderr().is_terminal();
    let question = format!(
        "Nothing checks that {hash} paid for it. If it did not, the buyer is served for free.\n\
         Mark this purchase as settled?"
    );
    if is_attended && !agrees(order, purchase, &question)? {
        return Err("not marked as settled. Answer y, or pass --yes".into());
    }
    Ok(Resolution::settled(hash))
}

fn agrees(order: &Order, purchase: &Inspection, question: &str) -> io::Result<bool> {
    Ok(order.yes || confirm(&format!("{}\n\n{question}", Report::new(purchase).details()))?)
}

async fn release(
    operator: &Operator,
    order: &Order,
    purchase: &Inspection,
    proven: Proven,
) -> Result<(), BoxError> {
    let doubt = why_it_can_settle(purchase).filter(|_| proven == Proven::Nothing);
    let doubt = doubt
        .unwrap_or("its authorization has expired, but nothing proves that it did not settle first".into());
    let risk = match (proven, order.force) {
        (Proven::Unpaid, _) => "The chain proves that its authorization can never settle.".to_owned(),
        (_, true) => format!("Take care: {doubt}, so the buyer could be charged twice."),
        (_, false) => {
            return Err(format!(
                "not released: {doubt}, so the buyer could be charged twice. Once it has expired, resolve it with --rpc \
                 and a node that has its history, or accept the risk with --force"
            )
            .into());
        }
    };
    if !agrees(order, purchase, &format!("{risk}\nRelease this purchase?"))? {
        return Err("not released. Answer y, or pass --yes".into());
    }
    // It fails if the purchase changed while the question stood.
    Ok(operator.force_release(purchase).await?)
}

fn why_it_can_settle(purchase: &Inspection) -> Option<String> {
    match purchase.authorization().and_then(|pinned| pinned.expires_at()) {
        Some(expiry) if expiry < SystemTime::now() => None,
        Some(expiry) => Some(format!("its authorization can still settle until {}", date(expiry))),
        None if purchase
            .authorization()
            .is_some_and(|it| it.solana_message().is_some_and(|it| !it.is_durable)) =>
        {
            Some("no node has proven that its blockhash has expired".to_owned())
        }
        None => Some("its authorization shows no expiry, and can still settle".to_owned()),
    }
}
