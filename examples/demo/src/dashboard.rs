//! Buys from the demo's seller, and serves its dashboard.

use std::{
    process::ExitCode,
    time::{Duration, SystemTime},
};

use tokio::net::TcpListener;
use x402_idempotency::{
    BoxError,
    ledger::{Day, Ledger, Sale},
    store::Key,
};
use x402_idempotency_dashboard::Dashboard;
use x402_idempotency_testkit::{Fault, MemoryLedger};

use crate::seller::{Seller, Shop};

pub async fn show(address: &str) -> Result<ExitCode, BoxError> {
    let (listener, shop) = (TcpListener::bind(address).await?, Shop::open().await?);
    let (seller, operator) = (Seller::start(&shop)?, shop.idempotency().operator());
    let buyer = seller.buyer()?;
    let buy = async |order: u32| buyer.get("/weather", &format!("order_5f2c9a7e41d8b3{order:02}")).await;
    // Six purchases, of which two are retried.
    for order in [1, 2, 2, 3, 4, 5, 5, 6] {
        buy(order).await?;
    }
    // A buyer who pays and never comes back is owed a refund once a sweep finds the payment.
    shop.facilitator.fail_settle(Fault::LoseAnswer);
    buy(7).await?;
    operator.sweep(&shop.facilitator).await?;
    // With no sweep, the next stays stuck.
    shop.facilitator.fail_settle(Fault::LoseAnswer);
    buy(8).await?;
    make_up_earlier_days(&shop.ledger).await?;

    let url = format!("http://{}", listener.local_addr()?);
    let server = Dashboard::new(operator).serve(listener)?;
    println!("Today's purchases were just made. The sales of earlier days are made up, to fill the chart.");
    println!("listening {url}");
    server.await?;
    Ok(ExitCode::SUCCESS)
}

async fn make_up_earlier_days(ledger: &MemoryLedger) -> Result<(), BoxError> {
    let model = ledger.all().into_iter().next().ok_or("the demo made no sale")?;
    let today = Day::of(SystemTime::now());
    for days_ago in 1..30_u8 {
        for place in 0..20 - days_ago / 2 + days_ago % 7 * 2 {
            let id = Key::from_bytes(std::array::from_fn(|at| [days_ago, place][at % 2]));
            let time =
                Day(today.0 - u32::from(days_ago)).start() + Duration::from_mins(37 * u64::from(place));
            let mut sale = Sale::clone(&model);
            (sale.id, sale.key, sale.time, sale.transaction) = (id, id, time, Some(format!("0x{id}")));
            (sale.label, sale.status, sale.delivered) = (Some("made up".into()), Some(200), Some(true));
            sale.retried = (days_ago + place) % 8 == 0;
            ledger.append(&sale).await?;
        }
    }
    Ok(())
}
