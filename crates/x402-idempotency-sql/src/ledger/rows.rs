//! A sale as a row, and back.

use std::time::{Duration, SystemTime};

use x402_idempotency::{
    ledger::{Sale, search_form},
    store::Key,
};

use crate::{error::CallError, row::Row, statement::Parameter};

pub(super) const COLUMNS: &str = "id, key, made_at, status, is_delivered, is_recovered, is_orphaned, is_fulfilled, \
    refund_hash, namespace, method, route, label, scheme, network, asset, amount, recipient, payer, transaction_hash, \
    is_resent, is_unprotected, is_retried, refund_amount, refunded_at";

/// The values of [`COLUMNS`] after the id, and then the payer and the transaction as they are searched for.
pub(super) fn values(sale: &Sale) -> [Parameter; 26] {
    let text = |text: &Option<String>| Parameter::text(text.as_deref());
    [
        Parameter::copy_of(sale.key.as_bytes()),
        time(sale.time),
        Parameter::Integer(sale.status.map(i64::from)),
        Parameter::Flag(sale.delivered),
        Parameter::Flag(Some(sale.recovered)),
        Parameter::Flag(Some(sale.orphaned)),
        Parameter::Flag(Some(sale.fulfilled)),
        text(&sale.refund),
        Parameter::text(Some(&sale.namespace)),
        text(&sale.method),
        text(&sale.route),
        text(&sale.label),
        text(&sale.scheme),
        text(&sale.network),
        text(&sale.asset),
        text(&sale.amount),
        text(&sale.recipient),
        text(&sale.payer),
        text(&sale.transaction),
        Parameter::Flag(Some(sale.resent)),
        Parameter::Flag(Some(sale.unprotected)),
        Parameter::Flag(Some(sale.retried)),
        text(&sale.refund_amount),
        optional_time(sale.refunded_at),
        text(&sale.payer.as_deref().map(search_form)),
        text(&sale.transaction.as_deref().map(search_form)),
    ]
}

pub(super) fn sale(row: &(dyn Row + 'static)) -> Result<Sale, CallError> {
    let time = read_time(row.integer(2)?)?;
    let mut sale = Sale::new(Key::from_bytes(row.array(0)?), Key::from_bytes(row.array(1)?), time);
    sale.status = row.optional_integer(3)?.and_then(|status| status.try_into().ok());
    sale.delivered = row.optional_integer(4)?.map(|flag| flag != 0);
    sale.recovered = row.integer(5)? != 0;
    sale.orphaned = row.integer(6)? != 0;
    sale.fulfilled = row.integer(7)? != 0;
    sale.refund = row.text(8)?;
    sale.namespace = row.text(9)?.unwrap_or_default();
    sale.method = row.text(10)?;
    sale.route = row.text(11)?;
    sale.label = row.text(12)?;
    sale.scheme = row.text(13)?;
    sale.network = row.text(14)?;
    sale.asset = row.text(15)?;
    sale.amount = row.text(16)?;
    sale.recipient = row.text(17)?;
    sale.payer = row.text(18)?;
    sale.transaction = row.text(19)?;
    sale.resent = row.integer(20)? != 0;
    sale.unprotected = row.integer(21)? != 0;
    sale.retried = row.integer(22)? != 0;
    sale.refund_amount = row.text(23)?;
    sale.refunded_at = row.optional_integer(24)?.map(read_time).transpose()?;
    Ok(sale)
}

fn read_time(millis: i64) -> Result<SystemTime, CallError> {
    let since_epoch = Duration::from_millis(millis.try_into().map_err(|_| CallError::Corrupt)?);
    SystemTime::UNIX_EPOCH.checked_add(since_epoch).ok_or(CallError::Corrupt)
}

pub(super) fn optional_time(moment: Option<SystemTime>) -> Parameter {
    moment.map_or(Parameter::Integer(None), time)
}

pub(super) fn time(time: SystemTime) -> Parameter {
    millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

/// Rounded up, so that a bound between two milliseconds falls on the right side of each. There is room to add the time.
pub(super) fn millis(span: Duration) -> Parameter {
    Parameter::Integer(Some(span.as_nanos().div_ceil(1_000_000).min(1 << 60) as i64))
}
