//! A row from either database.

use crate::error::CallError;

pub(crate) trait Row: Send + Sync {
    /// Of a column of bytes or of text.
    fn optional_bytes(&self, column: usize) -> Result<Option<&[u8]>, CallError>;

    /// Of a `BIGINT`, or of a `BOOLEAN` as 0 or 1.
    fn optional_integer(&self, column: usize) -> Result<Option<i64>, CallError>;
}

pub(crate) type Rows = Vec<Box<dyn Row>>;

pub(crate) fn boxed(row: impl Row + 'static) -> Box<dyn Row> {
    Box::new(row)
}

impl dyn Row {
    pub(crate) fn bytes(&self, column: usize) -> Result<&[u8], CallError> {
        self.optional_bytes(column)?.ok_or(CallError::Corrupt)
    }

    pub(crate) fn array<const LENGTH: usize>(&self, column: usize) -> Result<[u8; LENGTH], CallError> {
        self.bytes(column)?.try_into().map_err(|_| CallError::Corrupt)
    }

    pub(crate) fn integer(&self, column: usize) -> Result<i64, CallError> {
        self.optional_integer(column)?.ok_or(CallError::Corrupt)
    }

    pub(crate) fn text(&self, column: usize) -> Result<Option<String>, CallError> {
        Ok(self.optional_bytes(column)?.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    }
}
