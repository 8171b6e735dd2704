//! Finds what a path's pattern was given.

use percent_encoding::percent_decode_str;

#[derive(Clone, Debug, Default)]
pub(crate) struct Table<T> {
    patterns: matchit::Router<usize>,
    entries: Vec<T>,
    fallback: T,
}

impl<T> Table<T> {
    pub(super) fn new(fallback: T) -> Self {
        Self { patterns: matchit::Router::new(), entries: Vec::new(), fallback }
    }

    pub(super) fn insert(&mut self, pattern: &str, entry: T) -> Result<(), String> {
        if !pattern.starts_with('/') {
            return Err("a pattern starts with `/`".into());
        }
        // As Express writes them. Taken literally, they would match nothing and protect nothing.
        if pattern.contains('?') || pattern.split('/').any(|part| part.starts_with([':', '*'])) {
            return Err("write `{name}` for one segment and `{*name}` for the rest, and no query".into());
        }
        self.patterns
            .insert(normal(pattern, READINGS[0]), self.entries.len())
            .map_err(|error| error.to_string())?;
        self.entries.push(entry);
        Ok(())
    }

    /// Changes what one path gets, and no other.
    pub(super) fn single_out(&mut self, path: &str, change: impl FnOnce(T) -> T)
    where
        T: Clone,
    {
        let entry = change(self.find(path).clone());
        self.patterns.remove(path);
        _ = self.insert(path, entry);
    }

    pub(crate) fn find(&self, path: &str) -> &T {
        self.index(path, READINGS[0]).and_then(|index| self.entries.get(index)).unwrap_or(&self.fallback)
    }

    /// Whether an app could serve `path` from another route than the one whose entry it gets.
    pub(crate) fn is_ambiguous(&self, path: &str) -> bool {
        let [usual, others @ ..] = READINGS.map(|reading| self.index(path, reading));
        others.iter().any(|other| *other != usual)
    }

    fn index(&self, path: &str, reading: Reading) -> Option<usize> {
        if self.entries.is_empty() {
            return None;
        }
        self.patterns.at(&normal(path, reading)).ok().map(|found| *found.value)
    }

    pub(crate) fn map<U>(self, change: impl Fn(T) -> U) -> Table<U> {
        let entries = self.entries.into_iter().map(&change).collect();
        Table { patterns: self.patterns, entries, fallback: change(self.fallback) }
    }
}

/// How a framework reads a path before it routes. Express does neither, FastAPI the first, and Hono the second.
#[derive(Clone, Copy)]
struct Reading {
    splits_at_encoded_slash: bool,
    /// As a browser's URL parser does, with dot segments and backslashes.
    resolves: bool,
}

const READINGS: [Reading; 4] = [
    Reading { splits_at_encoded_slash: false, resolves: false },
    Reading { splits_at_encoded_slash: true, resolves: false },
    Reading { splits_at_encoded_slash: false, resolves: true },
    Reading { splits_at_encoded_slash: true, resolves: true },
];

/// Frameworks serve one route under many spellings, and each must get that route's settings.
fn normal(path: &str, Reading { splits_at_encoded_slash, resolves }: Reading) -> String {
    let mut segments = Vec::new();
    for written in path.split(|it| it == '/' || (resolves && it == '\\')) {
        let decoded = percent_decode_str(written).decode_utf8_lossy().to_lowercase();
        let decoded = if splits_at_encoded_slash { decoded } else { decoded.replace('/', "%2f") };
        for segment in decoded.split('/').filter(|segment| !segment.is_empty()) {
            match segment {
                "." if resolves => {}
                ".." if resolves => _ = segments.pop(),
                segment => segments.push(segment.to_owned()),
            }
        }
    }
    format!("/{}", segments.join("/"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn table() -> Table<&'static str> {
        let mut table = Table::new("other");
        for pattern in ["/Reports/{id}", "/reports/latest", "/files/{*rest}"] {
            table.insert(pattern, pattern).unwrap();
        }
        table
    }

    #[test]
    fn the_most_specific_pattern_wins() {
        let found = ["/reports/7", "/reports/latest", "/files/a/b", "/reports", "/reports/7/8", "*"];
        assert_eq!(
            found.map(|path| *table().find(path)),
            ["/Reports/{id}", "/reports/latest", "/files/{*rest}", "other", "other", "other"]
        );
    }

    #[test]
    fn a_path_that_frameworks_route_differently_is_ambiguous() {
        for path in
            ["/reports/a%2Fb", "/reports/%2e%2e", "/files/x/../../reports/7", "/reports\\7", "/./files/a"]
        {
            assert!(table().is_ambiguous(path), "{path}");
        }
        for path in ["/files/a%2Fb", "/files/a/../b", "/other/../x", "/reports/..7"] {
            assert!(!table().is_ambiguous(path), "{path}");
        }
    }

    proptest! {
        #[test]
        fn every_spelling_of_a_path_has_its_settings(
            path in "/{1,2}(r|R|%72|%52)eports/{1,2}(l|L|%6c)atest/{0,2}",
        ) {
            prop_assert_eq!((*table().find(&path), table().is_ambiguous(&path)), ("/reports/latest", false));
        }

        #[test]
        fn any_pattern_is_taken_or_refused_and_harms_no_other(pattern in "/[a/{}*%.:é]{0,10}", path in "\\PC{0,20}") {
            let mut table = table();
            _ = table.insert(&pattern, "new");
            prop_assert!(!table.find(&path).is_empty());
            prop_assert_eq!(*table.find("/reports/latest"), "/reports/latest");
        }
    }
}
