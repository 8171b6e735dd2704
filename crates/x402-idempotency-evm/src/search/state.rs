//! Finds the first block whose state shows a nonce as spent.

const FIRST_STEP: u64 = 32;

/// The blocks between which the nonce was spent.
#[derive(Default)]
pub(crate) struct StateSearch {
    unspent: u64,
    spent: Option<u64>,
}

impl StateSearch {
    /// The next block to ask about, unless only one is left. The nonce is spent at `head`.
    pub fn probe(&mut self, start: u64, head: u64) -> Option<u64> {
        let spent = *self.spent.get_or_insert(head);
        let half = spent.saturating_sub(self.unspent) / 2;
        // Most payments settle just after they are pinned, so step outward from there before halving.
        let step = |covered: u64| covered.saturating_mul(3).max(FIRST_STEP).min(half);
        (half > 0).then(|| {
            if spent <= start {
                spent - step(start - spent)
            } else if self.unspent >= start {
                self.unspent + step(self.unspent - start)
            } else {
                start
            }
        })
    }

    pub fn learn(&mut self, block: u64, is_spent: bool) {
        if is_spent { self.spent = Some(block) } else { self.unspent = block }
    }

    pub fn first_spent(&self) -> u64 {
        self.spent.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn search_is_short_near_the_start_and_right_anywhere() {
        const HEAD: u64 = 40_000_000;
        const START: u64 = HEAD - 300_000;
        for (spent_at, most) in [(START + 20, 7), (START - 20, 7), (1, 40), (START + 9999, 25), (HEAD, 40)] {
            let (mut search, mut requests) = (StateSearch::default(), 0);
            while let Some(block) = search.probe(START, HEAD) {
                requests += 1;
                search.learn(block, block >= spent_at);
            }
            assert!(search.first_spent() == spent_at && requests <= most, "{spent_at}: {requests}");
        }
    }
}
