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
        self.patterns.insert(normal(pattern), self.entries.len()).map_err(|error| error.to_string())?;
        self.entries.push(entry);
        Ok(())
    }

    pub(crate) fn find(&self, path: &str) -> &T {
        if self.entries.is_empty() {
            return &self.fallback;
        }
        let index = self.patterns.at(&normal(path)).ok().map(|found| *found.value);
        index.and_then(|index| self.entries.get(index)).unwrap_or(&self.fallback)
    }

    pub(crate) fn map<U>(self, change: impl Fn(T) -> U) -> Table<U> {
        let entries = self.entries.into_iter().map(&change).collect();
        Table { patterns: self.patterns, entries, fallback: change(self.fallback) }
    }
}

/// Frameworks serve one route under many spellings, and each must get that route's settings.
fn normal(path: &str) -> String {
    let decoded = percent_decode_str(path).decode_utf8_lossy().to_lowercase();
    let mut segments = Vec::new();
    for segment in decoded.split('/') {
        match segment {
            "" | "." => {}
            ".." => _ = segments.pop(),
            segment => segments.push(segment),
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

    proptest! {
        #[test]
        fn every_spelling_of_a_path_has_its_settings(
            path in "(/x/\\.\\.)?/{1,2}(r|R|%72|%52)eports(/\\.)?/{1,2}(l|L|%6c)atest/{0,2}",
        ) {
            prop_assert_eq!(*table().find(&path), "/reports/latest");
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
