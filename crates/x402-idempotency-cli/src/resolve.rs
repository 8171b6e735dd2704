//! The command that changes a purchase.

use std::{
    io::{self, IsTerminal},
    time::SystemTime,
};

use serde_json::json;
use x402_idempotency::{
    Authorization, BoxError, Resolution,
    operator::{Inspection, Operator, Standing},
};

use crate::{
    arguments::ResolveOptions,
    chain,
    inspect::{confirm, find},
    output::{Ending, Output, as_text},
    report::{Report, date, standing},
    transaction,
};

pub async fn run(operator: &Operator, options: &ResolveOptions, output: Output) -> Result<Ending, BoxError> {
    let purchase = find(operator, &options.name).await?;
    if !matches!(purchase.standing(), Standing::Unresolved | Standing::Unproven) {
        let standing = standing(purchase.standing());
        return Err(format!("the purchase is {standing}, so there is nothing to resolve").into());
    }
    let found = match (&options.rpc, &options.settled) {
        (Some(url), _) => ask_chain(url, options, &purchase).await?,
        (None, Some(text)) => settled_by_hand(text, options, &purchase)?,
        (None, None) => Resolution::Open,
    };

    let (outcome, transaction, text, ending) = match &found {
        Resolution::Settled { transaction, .. } => {
            operator.mark_settled(&purchase, transaction).await?;
            let mut text =
                format!("Settled by {}. The buyer will not be charged again.", as_text(transaction));
            if operator.inspect(purchase.key()).await?.is_some_and(|paid| paid.awaits_ledger()) {
                text += " Its sale is not in the ledger yet; the seller's next sweep books it.";
            }
            ("settled", Some(transaction), text, Ending::Done)
        }
        _ if found == Resolution::Never || options.release => {
            release(operator, options, &purchase, found == Resolution::Never).await?;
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
    options: &ResolveOptions,
    purchase: &Inspection,
) -> Result<Resolution, BoxError> {
    let authorization = purchase.authorization().ok_or("the purchase's payment cannot be read")?;
    match chain::ask(&authorization, url, options.confirmations).await? {
        Ok(Resolution::Settled { transaction, .. }) if options.release => {
            let transaction = as_text(&transaction);
            Err(format!("not released: {transaction} settled it. Leave out --release to record that").into())
        }
        Ok(resolution) => Ok(resolution),
        Err(reason) if options.release => {
            eprintln!("warning: {}", as_text(&reason));
            Ok(Resolution::Open)
        }
        Err(reason) => Err(format!("nothing was changed, since {reason}").into()),
    }
}

fn settled_by_hand(
    text: &str,
    options: &ResolveOptions,
    purchase: &Inspection,
) -> Result<Resolution, BoxError> {
    let hash =
        transaction::read(text, purchase).map_err(|reason| format!("nothing was changed: {reason}"))?;
    // Scripts run this without --yes, and their standard input is not ours to read.
    let is_attended = io::stdin().is_terminal() && io::stderr().is_terminal();
    let question = format!(
        "Nothing checks that {hash} paid for it. If it did not, the buyer is served for free.\n\
         Mark this purchase as settled?"
    );
    if is_attended && !agrees(options, purchase, &question)? {
        return Err("not marked as settled. Answer y, or pass --yes".into());
    }
    Ok(Resolution::settled(hash))
}

fn agrees(options: &ResolveOptions, purchase: &Inspection, question: &str) -> io::Result<bool> {
    Ok(options.yes || confirm(&format!("{}\n\n{question}", Report::new(purchase).details()))?)
}

async fn release(
    operator: &Operator,
    options: &ResolveOptions,
    purchase: &Inspection,
    is_proven_unpaid: bool,
) -> Result<(), BoxError> {
    let doubt = doubt(purchase);
    let risk = match (is_proven_unpaid, options.force) {
        (true, _) => "The chain proves that its authorization can never settle.".to_owned(),
        (_, true) => format!("Take care: {doubt}, so the buyer could be charged twice."),
        (_, false) => {
            return Err(format!(
                "not released: {doubt}, so the buyer could be charged twice. Once it has expired, resolve it with --rpc \
                 and a node that has its history, or accept the risk with --force"
            )
            .into());
        }
    };
    if !agrees(options, purchase, &format!("{risk}\nRelease this purchase?"))? {
        return Err("not released. Answer y, or pass --yes".into());
    }
    // It fails if the purchase changed while the question stood.
    Ok(operator.force_release(purchase).await?)
}

/// Why the purchase may be paid, now or later.
fn doubt(purchase: &Inspection) -> String {
    let authorization = purchase.authorization();
    let message = authorization.as_ref().and_then(Authorization::solana_message);
    match authorization.as_ref().and_then(Authorization::expires_at) {
        Some(expiry) if expiry < SystemTime::now() => {
            "its authorization has expired, but nothing proves that it did not settle first".to_owned()
        }
        Some(expiry) => format!("its authorization can still settle until {}", date(expiry)),
        None if message.is_some_and(|message| !message.is_durable) => {
            "nothing proves that it did not settle, and no node has proven that it never will".to_owned()
        }
        None => "its authorization shows no expiry, and can still settle".to_owned(),
    }
}
