//! A statement and its parameters, in the forms that each database takes.

use std::sync::Arc;

use bytes::Bytes;
use sqlx::{Arguments, AssertSqlSafe, Encode, SqlSafeStr, SqlStr, Type, query::Query};

/// Stands in a statement for the calls that share it, as a table of `column1`, `column2` and so on.
pub(crate) const CALLS: &str = "<calls>";
/// The same as a list, where each call has only its key.
pub(crate) const KEYS: &str = "<keys>";

pub(crate) struct Statement {
    sql: SqlStr,
    parameters: Vec<Parameter>,
    /// The parameters of each of its [`CALLS`]. A statement with those has no others.
    calls: Vec<Vec<Parameter>>,
    /// Writes of other calls that commit with it. Each returns the same columns, and no two touch one row.
    others: Vec<Self>,
}

#[derive(Clone)]
pub(crate) enum Parameter {
    Bytes(Option<Bytes>),
    Integer(Option<i64>),
    Flag(Option<bool>),
    Text(Option<String>),
}

impl Parameter {
    pub(crate) fn copy_of(bytes: &[u8]) -> Self {
        Self::Bytes(Some(Bytes::copy_from_slice(bytes)))
    }

    /// PostgreSQL's text cannot hold a NUL.
    pub(crate) fn text(text: Option<&str>) -> Self {
        Self::Text(text.map(|text| text.replace('\0', "\u{fffd}")))
    }

    pub(crate) fn len(&self) -> usize {
        if let Self::Bytes(Some(bytes)) = self { bytes.len() } else { 0 }
    }

    #[cfg(feature = "postgres")]
    fn literal(&self) -> String {
        match self {
            Self::Bytes(Some(bytes)) => format!("decode('{bytes:x}', 'hex')"),
            Self::Integer(Some(integer)) => format!("({integer})"),
            Self::Flag(Some(flag)) => flag.to_string(),
            Self::Text(Some(text)) => {
                // The result would take the collation of the encoding's name, which no index has.
                format!(
                    "(convert_from({}, 'UTF8') COLLATE \"default\")",
                    Self::copy_of(text.as_bytes()).literal()
                )
            }
            Self::Bytes(None) | Self::Integer(None) | Self::Flag(None) | Self::Text(None) => {
                "NULL".to_owned()
            }
        }
    }
}

impl Statement {
    pub(crate) fn new(sql: &SqlStr, parameters: impl IntoIterator<Item = Parameter>) -> Self {
        Self {
            sql: sql.clone(),
            parameters: parameters.into_iter().collect(),
            calls: Vec::new(),
            others: Vec::new(),
        }
    }

    pub(crate) fn for_calls(sql: &SqlStr, calls: Vec<Vec<Parameter>>) -> Self {
        Self { sql: sql.clone(), parameters: Vec::new(), calls, others: Vec::new() }
    }

    pub(crate) fn and(mut self, other: Self) -> Self {
        self.others.push(other);
        self
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.others)
    }

    /// Only the first of its [parts](Self::parts).
    #[cfg(feature = "sqlite")]
    pub(crate) fn for_sqlite(
        &self,
    ) -> sqlx::Result<Query<'static, sqlx::Sqlite, sqlx::sqlite::SqliteArguments>> {
        Ok(sqlx::query_with(checked(self.with_values(|_| "?".into())), self.arguments::<sqlx::Sqlite>()?))
    }

    /// The text for PostgreSQL with each parameter in its place. Text is logged, so this is for keys
    /// and never for records.
    #[cfg(feature = "postgres")]
    pub(crate) fn with_literals(&self) -> String {
        let parameters = self.parameters.iter().enumerate().rev();
        parameters.fold(self.with_values(Parameter::literal), |text, (index, parameter)| {
            text.replace(&format!("${}", index + 1), &parameter.literal())
        })
    }

    /// All its parts as one, which saves their round trips.
    #[cfg(feature = "postgres")]
    pub(crate) fn for_postgres(
        &self,
    ) -> sqlx::Result<Query<'static, sqlx::Postgres, sqlx::postgres::PgArguments>> {
        if self.calls.is_empty() {
            return Ok(sqlx::query_with(self.sql.clone(), self.arguments::<sqlx::Postgres>()?));
        }
        let mut arrays = sqlx::postgres::PgArguments::default();
        let mut sql = self.with_arrays(&mut arrays)?;
        if !self.others.is_empty() {
            let (mut parts, mut rows) = (format!("WITH first AS ({sql})"), "TABLE first".to_owned());
            for (number, other) in self.others.iter().enumerate() {
                parts += &format!(", other{number} AS ({})", other.with_arrays(&mut arrays)?);
                rows += &format!(" UNION ALL TABLE other{number}");
            }
            sql = format!("{parts} {rows}");
        }
        Ok(sqlx::query_with(checked(sql), arrays))
    }

    /// Each column of the calls is one array, so that there is no more to parse and plan for many than for one.
    #[cfg(feature = "postgres")]
    fn with_arrays(&self, arrays: &mut sqlx::postgres::PgArguments) -> sqlx::Result<String> {
        let (first, earlier) = (self.calls.first().map_or(&[][..], Vec::as_slice), arrays.len());
        for (column, kind) in first.iter().enumerate() {
            macro_rules! add {
                ($kind:path, $value:expr) => {{
                    let cells = self.calls.iter().map(|call| call.get(column));
                    let cells = cells
                        .map(|cell| if let Some($kind(Some(it))) = cell { Some($value(it)) } else { None });
                    arrays.add(cells.collect::<Vec<_>>())
                }};
            }
            match kind {
                Parameter::Bytes(_) => add!(Parameter::Bytes, <Bytes as AsRef<[u8]>>::as_ref),
                Parameter::Integer(_) => add!(Parameter::Integer, i64::clone),
                Parameter::Flag(_) => add!(Parameter::Flag, bool::clone),
                Parameter::Text(_) => add!(Parameter::Text, String::as_str),
            }
            .map_err(sqlx::Error::Encode)?;
        }
        let [marks, names] = [("$", earlier), ("column", 0)].map(|(start, skipped)| {
            (1..=first.len()).map(|it| format!("{start}{}", skipped + it)).collect::<Vec<_>>().join(",")
        });
        Ok(self.sql.as_str().replace(CALLS, &format!("unnest({marks}) AS calls({names})")))
    }

    fn with_values(&self, spell: fn(&Parameter) -> String) -> String {
        let row = |call: &Vec<_>| format!("({})", call.iter().map(spell).collect::<Vec<_>>().join(","));
        let rows = self.calls.iter().map(row).collect::<Vec<_>>().join(",");
        self.sql.as_str().replace(CALLS, &format!("(VALUES {rows}) AS calls")).replace(KEYS, &rows)
    }

    fn arguments<D: sqlx::Database>(&self) -> Result<D::Arguments, sqlx::Error>
    where
        for<'a> Option<&'a [u8]>: Encode<'a, D> + Type<D>,
        for<'a> Option<i64>: Encode<'a, D> + Type<D>,
        for<'a> Option<bool>: Encode<'a, D> + Type<D>,
        for<'a> Option<&'a str>: Encode<'a, D> + Type<D>,
    {
        let mut arguments = D::Arguments::default();
        for parameter in self.parameters.iter().chain(self.calls.iter().flatten()) {
            match parameter {
                Parameter::Bytes(bytes) => arguments.add(bytes.as_deref()),
                Parameter::Integer(integer) => arguments.add(*integer),
                Parameter::Flag(flag) => arguments.add(*flag),
                Parameter::Text(text) => arguments.add(text.as_deref()),
            }
            .map_err(sqlx::Error::Encode)?;
        }
        Ok(arguments)
    }
}

/// All that varies in a statement's text is numbers, hex, the table's name, which the builder has
/// checked, and the schema's, which the server has quoted.
pub(crate) fn checked(sql: String) -> SqlStr {
    AssertSqlSafe(Arc::<str>::from(sql)).into_sql_str()
}
