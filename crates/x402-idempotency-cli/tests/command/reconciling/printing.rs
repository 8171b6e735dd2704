use e2e::chain::{Chain, Rail};

use super::{Books, age, made_up_hash, pay};

#[tokio::test]
#[ignore = "needs anvil"]
async fn table_and_csv_have_the_findings_and_totals_and_text_stays_text() {
    let (books, chain) = (Books::open().await, Chain::start().await);
    let wallet = chain.wallet().await;
    books.sell(&chain, &wallet).await;
    let missed = pay(&chain, &wallet, Rail::Eip3009, 2500).await;
    books.add("=cmd()\u{1b}[2J;+1,@x\n", made_up_hash(), |_| ()).await;
    books.add("", "", |sale| sale.network = Some("-2+3\u{7}".into())).await;
    age(&chain).await;

    let table = books.run(&["--rpc", chain.url()]).await;
    let verdict = "1 sale matched, 2 differences, and some of the period could not be checked.";
    for words in [&missed, "Sales that are on no chain", "0.002500 USDC", "0.003500 USDC", verdict] {
        table.assert(3, words);
    }
    let csv = books.run(&["--rpc", chain.url(), "--csv"]).await;
    assert!(csv.status == 3 && csv.stderr.contains(verdict), "{csv:?}");
    for ran in [&table, &csv] {
        assert!(ran.everything().chars().all(|it| it == '\n' || !it.is_control()), "{ran:?}");
    }
    let mut reader = csv::Reader::from_reader(csv.stdout.as_bytes());
    let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
    let starts: Vec<_> = rows.iter().map(|row| format!("{} {}", &row[0], &row[1])).collect();
    assert_eq!(starts[..3], ["finding ledger_only", "finding chain_only", "unchecked "]);
    assert_eq!(rows.last().unwrap().iter().skip(7).take(4).collect::<Vec<_>>(), ["6", "3", "2000", "3500"]);
    for cell in rows.iter().flatten().flat_map(|cell| cell.split([';', ','])) {
        assert!(!cell.trim_start().starts_with(['=', '+', '-', '@']), "{cell}");
    }
}
