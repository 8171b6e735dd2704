//! Lists the credits of every account, and ticks off the sales that they pay.

use std::{cmp::Reverse, collections::BTreeMap, fs, io, ops::RangeInclusive, path::PathBuf};

use sha2::{Digest, Sha256};
use x402_idempotency::{BoxError, store::Key};
use x402_idempotency_rpc::reading::{Cursor, Listing, Reader, Stretch, Tip};

use crate::{
    accounts::Watched,
    coverage::Coverage,
    index::Index,
    kept::Kept,
    nodes::Nodes,
    period::Period,
    progress::{OnProgress, Progress},
    survey::Survey,
};

/// How many transactions, and how many sales, are looked into. It bounds the memory that a run takes.
pub(crate) const MOST_OPEN: usize = 20_000;
pub(crate) const TOO_MANY: &str = "too much is left to look into for one run. Choose a shorter period";

/// A transaction's network and hash.
pub(crate) type Located = (String, String);

/// Where progress is kept, and the first sale, which tells one ledger's files from another's.
pub(crate) type Folder = Option<(PathBuf, Key)>;

pub(crate) struct Scan<'a> {
    period: Period,
    folder: Folder,
    progress: OnProgress<'a>,
    pub coverage: Coverage,
    /// The transactions with a credit that matched no sale, each with the times of its stretch.
    pub unmatched: BTreeMap<Located, RangeInclusive<u64>>,
    /// The blocks that were listed, by the number of the account.
    pub listed: BTreeMap<usize, RangeInclusive<u64>>,
    files: BTreeMap<usize, PathBuf>,
    /// The accounts of which a node's list was doubtful.
    pub doubted: Vec<usize>,
    /// Whether a node stopped answering, so that the next run should go on from here.
    pub was_cut_off: bool,
}

impl<'a> Scan<'a> {
    pub async fn make(
        nodes: &Nodes,
        survey: &mut Survey,
        period: Period,
        folder: Folder,
        progress: OnProgress<'a>,
    ) -> Self {
        let mut scan = Self {
            period,
            folder,
            progress,
            coverage: Coverage::new(period),
            unmatched: BTreeMap::new(),
            listed: BTreeMap::new(),
            files: BTreeMap::new(),
            doubted: Vec::new(),
            was_cut_off: false,
        };
        for network in &survey.networks {
            let found = furthest_first(nodes, network).await;
            scan.coverage.add_network(network, found.as_ref().map(|(_, tip)| *tip).map_err(String::clone));
            let Ok((mut readers, tip)) = found else {
                scan.was_cut_off |= nodes.of(network).is_ok();
                continue;
            };
            for (number, watched) in survey.accounts.all.iter().enumerate() {
                if watched.network == *network {
                    scan.account(&mut readers, &tip, number, watched, &mut survey.index).await;
                }
            }
        }
        scan
    }

    /// Deletes the progress, except what a run after a node's failure can use.
    pub fn clean_up(&self) {
        for (number, path) in &self.files {
            if !self.was_cut_off || self.doubted.contains(number) {
                _ = fs::remove_file(path);
            }
        }
    }

    async fn account(
        &mut self,
        readers: &mut [&dyn Reader],
        tip: &Tip,
        number: usize,
        watched: &Watched,
        index: &mut Index,
    ) {
        let (Watched { network, account, .. }, times) = (watched, &self.period.block_times());
        let mut plan = Err("no node".into());
        for reader in readers.iter() {
            if plan.is_err() {
                plan = reader.plan(account, times, tip).await;
            }
        }
        let (mut cursor, oldest) = match plan {
            Ok(plan) => plan,
            Err(error) => return self.cut_off(watched, self.period.end(), &error),
        };
        let (newest, mut kept, mut is_resumed) = (cursor.clone(), self.open(number, watched), false);
        let is_wanted = |cursor: &Cursor| cursor.block >= oldest && cursor.time >= *times.start();
        while is_wanted(&cursor) {
            let percent =
                share(newest.time.saturating_sub(cursor.time), newest.time.saturating_sub(*times.start()));
            (self.progress)(Progress::Chain { network, recipient: &account.recipient, percent, is_resumed });
            let stretch = if let Some(stretch) = kept.take(cursor.block) {
                is_resumed = true;
                stretch
            } else {
                let booked = &|transaction: &str| index.amounts(network, account, transaction);
                let oldest_block = oldest.max(kept.oldest_missing(cursor.block));
                match best(readers, &Listing { account, cursor: &cursor, oldest_block, times, booked }).await
                {
                    Ok(stretch) => {
                        kept.add(cursor.block, &stretch).unwrap_or_else(|error| self.not_saved(&error));
                        stretch
                    }
                    Err(error) => return self.cut_off(watched, cursor.time, &error),
                }
            };

            let (older_block, older_time) = stretch.next.as_ref().map_or((0, 0), |it| (it.block, it.time));
            let covered = older_time..=cursor.time;
            self.listed.insert(number, older_block.saturating_add(1)..=newest.block);
            if let Some(doubt) = &stretch.doubt {
                self.doubted.push(number);
                self.coverage.add_gap(network, Some(account), covered.clone(), doubt);
            }
            for credit in stretch.credits {
                if index.tick_off(network, number, account, &credit) {
                    continue;
                }
                if self.unmatched.len() < MOST_OPEN {
                    self.unmatched.insert((network.clone(), credit.transaction), covered.clone());
                } else {
                    self.coverage.add_gap(network, Some(account), covered.clone(), TOO_MANY);
                }
            }
            match stretch.next {
                Some(next) if next.block >= cursor.block && is_wanted(&next) => {
                    self.doubted.push(number);
                    return self.cut_off(watched, cursor.time, &"its lists go round in a circle".into());
                }
                Some(next) => cursor = next,
                None => return,
            }
        }
    }

    fn cut_off(&mut self, watched: &Watched, time: u64, error: &BoxError) {
        self.was_cut_off = true;
        self.coverage.add_gap(&watched.network, Some(&watched.account), 0..=time, &no_answer(error));
    }

    fn open(&mut self, number: usize, Watched { network, account, .. }: &Watched) -> Kept {
        let Some((folder, ledger)) = &self.folder else { return Kept::default() };
        let name = Sha256::digest(format!("1 {ledger} {network} {} {}", account.asset, account.recipient));
        let path = folder.join(Key::from_bytes(name.into()).to_string());
        let kept = Kept::open(&path).inspect(|_| _ = self.files.insert(number, path));
        kept.inspect_err(|error| self.not_saved(error)).unwrap_or_default()
    }

    fn not_saved(&self, error: &io::Error) {
        (self.progress)(Progress::NotSaved(&error.to_string()));
    }
}

/// The nodes of a network that say how far they have come, and the tip of the first.
pub(crate) async fn furthest_first<'a>(
    nodes: &'a Nodes,
    network: &str,
) -> Result<(Vec<&'a dyn Reader>, Tip), String> {
    let (mut answered, mut failure) = (Vec::new(), String::new());
    for reader in nodes.of(network).map_err(|error| error.to_string())? {
        match reader.tip().await {
            Ok(tip) => answered.push((reader, tip)),
            Err(error) => failure = format!("the node names no final block: {error}"),
        }
    }
    answered.sort_by_key(|(_, tip)| Reverse((tip.final_block, tip.latest_time)));
    let tip = answered.first().ok_or(failure)?.1;
    Ok((answered.into_iter().map(|(reader, _)| reader).collect(), tip))
}

/// The first list with no doubt, whose node is asked first from then on. Failing that, the first list.
async fn best(readers: &mut [&dyn Reader], listing: &Listing<'_>) -> Result<Stretch, BoxError> {
    let mut best = Err("no node".into());
    for at in 0..readers.len() {
        match readers[at].list(listing).await {
            Ok(stretch) if stretch.doubt.is_none() => {
                readers.swap(0, at);
                return Ok(stretch);
            }
            other => best = best.or(other),
        }
    }
    best
}

fn no_answer(error: &BoxError) -> String {
    format!("the node gave no answer: {error}")
}

fn share(part: u64, whole: u64) -> u8 {
    (u128::from(part) * 100).checked_div(whole.into()).map_or(0, |percent| percent.min(100) as u8)
}
