//! Settings by path.

mod rule;
mod table;
mod values;

pub(crate) use self::{rule::Rule, table::Table};

use std::collections::BTreeMap;

use serde::Deserialize;

use self::rule::Settings;
use crate::error::SetupError;

/// Settings by path. By default every path takes any buyer, with the defaults of a
/// [`Route`](x402_idempotency::Route), and `/mcp` is an MCP endpoint.
///
/// ```
/// let paths = x402_idempotency_proxy::Paths::from_toml(
///     r#"
///     [defaults]
///     scope_header = "x-tenant"
///
///     [paths."/reports/{id}"]
///     identifier = "required"
///     response_ttl = "1h"
///     "#,
/// )?;
/// # Ok::<(), x402_idempotency_proxy::SetupError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Paths(pub(crate) Table<Rule>);

impl Default for Paths {
    fn default() -> Self {
        Self::with_mcp(Table::default())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    defaults: Settings,
    #[serde(default)]
    paths: BTreeMap<String, Settings>,
}

impl Paths {
    /// Reads a table `defaults`, and a table under `paths` for each pattern. A path takes from the
    /// defaults each key that it lacks. The error for an unknown key lists the known ones.
    pub fn from_toml(text: &str) -> Result<Self, SetupError> {
        let File { defaults, paths } = toml::from_str(text).map_err(|error| located(text, &error))?;
        let fallback = Rule { pattern: None, settings: defaults.clone() };
        if fallback.is_outcome_lookup() {
            return Err(SetupError::Paths("`outcome_lookup` is for one path, and not for `defaults`".into()));
        }
        let mut table = Table::new(fallback);
        for (pattern, settings) in paths {
            let rule = Rule { pattern: Some(pattern.clone()), settings: settings.or(&defaults) };
            let inserted = table.insert(&pattern, rule);
            inserted.map_err(|problem| SetupError::Paths(format!("the path `{pattern}`: {problem}")))?;
        }
        Ok(Self::with_mcp(table))
    }

    fn with_mcp(mut table: Table<Rule>) -> Self {
        table.single_out("/mcp", Rule::mcp_by_default);
        Self(table)
    }
}

/// On one line, with the line of the file that is wrong.
fn located(text: &str, error: &toml::de::Error) -> SetupError {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let index = before.matches('\n').count();
    let line = text.lines().nth(index).unwrap_or_default().trim();
    SetupError::Paths(format!("line {}, `{line}`: {}", index + 1, error.message()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_key_or_value_is_named() {
        for (text, named) in [
            ("listen = 1", "line 1, `listen = 1`: unknown field `listen`"),
            ("[defaults]\nscope = 'x'", "line 2, `scope = 'x'`: unknown field `scope`, expected one of"),
            ("[defaults]\nidentifier = 'yes'", "`identifier = 'yes'`: unknown variant `yes`"),
            ("[defaults]\nwait = 'soon'", "`wait = 'soon'`: expected a duration"),
            ("[defaults]\nmax_free_runs = 300", "`max_free_runs = 300`"),
            ("[defaults]\noutcome_lookup = true", "`outcome_lookup` is for one path"),
            (
                "[paths.'/a']\nscope_header = 'x y'",
                "`scope_header = 'x y'`: expected the name of an HTTP header",
            ),
            ("[paths.a]", "the path `a`: a pattern starts with `/`"),
            ("[paths.'/a/:id']", "the path `/a/:id`: write `{name}`"),
            ("[paths.'/a/{id']", "the path `/a/{id`"),
            ("[paths.'/A']\n[paths.'/a/']", "the path `/a/`"),
            ("[paths", "line 1, `[paths`"),
        ] {
            let error = Paths::from_toml(text).unwrap_err().to_string();
            assert!(error.contains(named), "{text}: {error}");
        }
    }

    #[test]
    fn mcp_is_at_its_usual_path_unless_the_file_says_otherwise() {
        for (text, expected) in [
            ("", [true, false]),
            ("[paths.'/{*all}']\nwait = '1s'", [true, false]),
            ("[paths.'/MCP/']\nwait = '1s'", [true, false]),
            ("[paths.'/mcp']\nmcp = false\n[paths.'/tools']\nmcp = true", [false, true]),
            ("[defaults]\nmcp = false", [false, false]),
        ] {
            let Paths(table) = Paths::from_toml(text).unwrap();
            assert_eq!(["/mcp/", "/tools"].map(|path| table.find(path).is_mcp()), expected, "{text}");
        }
    }

    #[test]
    fn the_manuals_file_is_read() {
        let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/proxy.md");
        let manual = std::fs::read_to_string(manual).unwrap();
        let text = manual.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0;
        assert!(Paths::from_toml(text).unwrap().0.find("/x402/outcome").is_outcome_lookup());
    }
}
