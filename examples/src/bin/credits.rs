//! Sells credit, and adds it to an account exactly once.
//!
//! The handler can run for a payment that then fails, so it only leaves a pending row. The fulfilment hook runs after
//! the payment, perhaps more than once, and turns that row into a credit.
//!
//! `FACILITATOR_URL=… PAY_TO=0x… RPC_URL=… cargo run -p examples --bin credits`

use std::env::var;

use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    routing::{get, post},
};
use sqlx::SqlitePool;
use x402_axum::{X402Middleware, facilitator_client::FacilitatorClient};
use x402_chain_eip155::{KnownNetworkEip155, V2Eip155Exact, chain::ChecksummedAddress};
use x402_idempotency_seller::{BoxError, Purchase, Seller, ledger::Sale};
use x402_types::networks::USDC;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS pending (purchase TEXT PRIMARY KEY, account TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS credits (sale TEXT PRIMARY KEY, account TEXT NOT NULL, amount INTEGER NOT NULL);
    CREATE INDEX IF NOT EXISTS credits_by_account ON credits (account)";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let accounts = SqlitePool::connect("sqlite://accounts.db?mode=rwc").await?;
    sqlx::raw_sql(TABLES).execute(&accounts).await?;

    let books = accounts.clone();
    let seller = Seller::builder().rpc_url(var("RPC_URL")?).fulfil(move |sale| credit(books.clone(), sale));
    let seller = seller.open().await?;
    let guard = seller.guard(FacilitatorClient::try_from(var("FACILITATOR_URL")?)?);

    let pay_to: ChecksummedAddress = var("PAY_TO")?.parse()?;
    let price = V2Eip155Exact::price_tag(pay_to, USDC::base_sepolia().amount(100u64));
    let paywall = X402Middleware::from_facilitator(guard.facilitator()).with_price_tag(price);
    let app = Router::new()
        .route("/accounts/{account}/credit", post(order).layer(guard.protect(paywall)))
        .route("/accounts/{account}", get(balance))
        .with_state(accounts);

    let listener =
        tokio::net::TcpListener::bind(var("LISTEN").as_deref().unwrap_or("127.0.0.1:3000")).await?;
    println!("listening http://{}", listener.local_addr()?);
    Ok(seller.serve(listener, app).await?)
}

async fn order(
    State(accounts): State<SqlitePool>,
    Path(account): Path<String>,
    purchase: Purchase,
) -> Result<&'static str, StatusCode> {
    // After a payment that failed, the same key can come back for another account.
    let pending =
        sqlx::query("REPLACE INTO pending VALUES ($1, $2)").bind(purchase.key().to_string()).bind(account);
    pending.execute(&accounts).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    Ok("The credit follows your payment.")
}

/// An error makes the sweeper call it again.
async fn credit(accounts: SqlitePool, sale: Sale) -> Result<(), BoxError> {
    let amount: i64 = sale.amount.ok_or("the sale has no amount")?.parse()?;
    let mut transaction = accounts.begin_with("BEGIN IMMEDIATE").await?;
    let done = sqlx::query("SELECT 1 FROM credits WHERE sale = $1").bind(sale.id.to_string());
    if done.fetch_optional(&mut *transaction).await?.is_some() {
        return Ok(());
    }
    let pending = sqlx::query_scalar("DELETE FROM pending WHERE purchase = $1 RETURNING account");
    let account: String = pending.bind(sale.key.to_string()).fetch_one(&mut *transaction).await?;
    let credit = sqlx::query("INSERT INTO credits VALUES ($1, $2, $3)").bind(sale.id.to_string());
    credit.bind(account).bind(amount).execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

async fn balance(
    State(accounts): State<SqlitePool>,
    Path(account): Path<String>,
) -> Result<String, StatusCode> {
    let sum =
        sqlx::query_scalar("SELECT coalesce(sum(amount), 0) FROM credits WHERE account = $1").bind(account);
    sum.fetch_one(&accounts)
        .await
        .map(|sum: i64| sum.to_string())
        .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}
