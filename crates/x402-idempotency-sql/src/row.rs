//! A row from either database.

use sqlx::{Row as _, ValueRef, postgres::PgRow, sqlite::SqliteRow};

use crate::error::CallError;

pub(crate) enum Row {
    /// From a binary cursor. The driver would take its values for text, so it decodes none of them.
    Postgres(PgRow),
    Sqlite(SqliteRow),
}

impl Row {
    pub(crate) fn optional_bytes(&self, column: usize) -> Result<Option<&[u8]>, CallError> {
        match self {
            Self::Postgres(row) => {
                let value = row.try_get_raw(column)?;
                Ok((!value.is_null()).then(|| value.as_bytes()).transpose().map_err(sqlx::Error::Decode)?)
            }
            Self::Sqlite(row) => Ok(row.try_get(column)?),
        }
    }

    pub(crate) fn bytes(&self, column: usize) -> Result<&[u8], CallError> {
        self.optional_bytes(column)?.ok_or(CallError::Corrupt)
    }

    pub(crate) fn array<const LENGTH: usize>(&self, column: usize) -> Result<[u8; LENGTH], CallError> {
        self.bytes(column)?.try_into().map_err(|_| CallError::Corrupt)
    }

    pub(crate) fn integer(&self, column: usize) -> Result<i64, CallError> {
        match self {
            Self::Postgres(_) => self.array(column).map(i64::from_be_bytes),
            Self::Sqlite(row) => Ok(row.try_get(column)?),
        }
    }
}
