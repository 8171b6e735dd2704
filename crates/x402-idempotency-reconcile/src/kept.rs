//! The stretches of one account that a stopped run had read, in a file.
//!
//! It holds only what final blocks showed, and no conclusion, so it serves a later run of any period. A line is the
//! newest block of a stretch, a space, and the stretch as JSON. Whatever goes wrong with it costs only time.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Seek, SeekFrom, Write},
    path::Path,
};

use x402_idempotency_rpc::reading::Stretch;

#[derive(Default)]
pub(crate) struct Kept {
    file: Option<File>,
    /// Where each stretch is in the file, by its newest block.
    offsets: BTreeMap<u64, u64>,
}

impl Kept {
    pub fn open(path: &Path) -> io::Result<Self> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        // Another run has it.
        file.try_lock()?;
        let (mut offsets, mut offset, mut line) = (BTreeMap::new(), 0, Vec::new());
        let mut lines = BufReader::new(&file);
        while lines.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let block = line.split(|byte| *byte == b' ').next().unwrap_or_default();
            if let Some(number) = str::from_utf8(block).ok().and_then(|digits| digits.parse().ok()) {
                offsets.insert(number, offset + block.len() as u64);
            }
            offset += line.len() as u64;
            line.clear();
        }
        // A run that was killed can leave half a line.
        file.set_len(offset)?;
        Ok(Self { file: Some(file), offsets })
    }

    /// The stretch whose newest block is this.
    pub fn take(&mut self, block: u64) -> Option<Stretch> {
        let (mut file, mut line) = (self.file.as_ref()?, String::new());
        file.seek(SeekFrom::Start(self.offsets.remove(&block)?)).ok()?;
        BufReader::new(file).read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()
    }

    /// The oldest block that has to be read from `block` down, before a kept stretch begins.
    pub fn oldest_missing(&self, block: u64) -> u64 {
        self.offsets.range(..block).next_back().map_or(0, |(newest, _)| newest + 1)
    }

    /// After an error it keeps no more.
    pub fn add(&mut self, block: u64, stretch: &Stretch) -> io::Result<()> {
        // Where the others end depends on the period.
        let is_reusable = !stretch.is_partial
            && stretch.next.as_ref().is_some_and(|next| next.time > 0 && next.block < block);
        let Some(mut file) = self.file.take_if(|_| is_reusable) else { return Ok(()) };
        file.seek(SeekFrom::End(0))?;
        file.write_all(format!("{block} {}\n", serde_json::to_string(stretch)?).as_bytes())?;
        self.file = Some(file);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use x402_idempotency_rpc::reading::{Credit, Cursor, U256};

    use super::*;

    fn stretch(block: u64, transaction: &str) -> Stretch {
        let credit = Credit { transaction: transaction.into(), sender: None, amount: U256::from(block) };
        let next = Cursor { block: block - 1, time: 1, ..Cursor::default() };
        Stretch { credits: vec![credit], next: Some(next), ..Stretch::default() }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn file_that_is_cut_anywhere_gives_its_whole_lines_and_takes_more(text in "(?s).{0,9}", cut in 0..500_u64) {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("kept");
            let mut kept = Kept::open(&path).unwrap();
            let ends = [30, 20, 10].map(|block| {
                kept.add(block, &stretch(block, &text)).unwrap();
                (block, fs::metadata(&path).unwrap().len())
            });
            kept.file.take().unwrap().set_len(cut).unwrap();
            Kept::open(&path).unwrap().add(5, &stretch(5, &text)).unwrap();

            let mut kept = Kept::open(&path).unwrap();
            for (block, end) in ends.into_iter().chain([(5, 0)]) {
                prop_assert_eq!(kept.take(block), (end <= cut).then(|| stretch(block, &text)));
            }
        }

        #[test]
        fn junk_gives_no_stretch(junk in proptest::collection::vec(prop_oneof![Just(b'7'), Just(b' '), Just(b'\n'), any::<u8>()], 0..40)) {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, junk).unwrap();
            prop_assert_eq!(Kept::open(file.path()).unwrap().take(7), None);
        }
    }

    #[test]
    fn two_runs_do_not_share_a_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let _first = Kept::open(file.path()).unwrap();
        assert!(Kept::open(file.path()).is_err());
    }
}
