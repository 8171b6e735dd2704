/// Makes choices from a test's bytes. Once they run out, every choice is the first.
pub struct Dice<'a>(pub &'a [u8]);

impl<'a> Dice<'a> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        let high = if bound > 256 { usize::from(self.byte()) << 8 } else { 0 };
        (high | usize::from(self.byte())) % bound
    }

    pub fn flip(&mut self) -> bool {
        self.below(2) == 1
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    pub fn bytes(&mut self, at_most: usize) -> &'a [u8] {
        let length = self.below(at_most + 1).min(self.0.len());
        self.0.split_off(..length).unwrap()
    }

    pub fn several<T, C: FromIterator<T>>(&mut self, at_most: usize, make: impl Fn(&mut Self) -> T) -> C {
        (0..self.below(at_most + 1)).map(|_| make(self)).collect()
    }

    /// Short, and of few characters, so that two texts are often nearly the same.
    pub fn text(&mut self, alphabet: &str) -> String {
        let alphabet: Vec<char> = alphabet.chars().collect();
        self.several(4, |dice| dice.pick(&alphabet))
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in 1..items.len() {
            items.swap(last, last - self.below(last + 1));
        }
    }

    pub fn any_case(&mut self, text: &str) -> String {
        if self.flip() { text.to_uppercase() } else { text.to_owned() }
    }

    /// Replaces up to three stretches of `bytes`.
    pub fn splice(&mut self, bytes: &mut Vec<u8>) {
        for _ in 0..self.below(4) {
            let start = self.below(bytes.len() + 1);
            let (new, removed) = match self.below(3) {
                0 => (vec![self.byte()], 1),
                1 => (self.bytes(12).to_vec(), self.below(12)),
                _ => (self.bytes(200).to_vec(), self.below(200)),
            };
            bytes.splice(start..bytes.len().min(start + removed), new);
        }
    }
}
