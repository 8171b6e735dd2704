//! Reads the manual, so that tests run what it shows.

use std::{fs::read_to_string, path::Path};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

/// The checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A file of the checkout.
pub fn read(path: impl AsRef<Path>) -> String {
    let path = root().join(path);
    read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Each code block of a page, after its language.
pub fn all_blocks(page: &str) -> Vec<(String, String)> {
    let text = read(page);
    let (mut events, mut blocks) = (Parser::new(&text), Vec::new());
    while let Some(event) = events.next() {
        let language = match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => language.into_string(),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)) => String::new(),
            _ => continue,
        };
        let code = events.by_ref().map_while(|event| match event {
            Event::Text(code) => Some(code.into_string()),
            _ => None,
        });
        blocks.push((language, code.collect()));
    }
    blocks
}

/// A page's blocks in one language. There must be exactly `N`, so that a new one cannot go untested.
pub fn blocks<const N: usize>(page: &str, language: &str) -> [String; N] {
    let blocks = all_blocks(page).into_iter().filter(|block| block.0 == language).map(|block| block.1);
    blocks.collect::<Vec<_>>().try_into().expect("another number of blocks")
}
