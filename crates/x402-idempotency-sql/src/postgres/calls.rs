//! Runs statements so that none depends on its session.
//!
//! A transaction pooler gives each transaction whichever server connection is free. The driver sends
//! a statement and its parameters in two exchanges, so outside a transaction the parameters can
//! reach another client's statement. Hence nothing here is prepared by name, and every setting is
//! local to its transaction.
//!
//! A read is one message, with its key in the text. A write is not, because the server and the
//! driver log the text of a statement that fails or is slow, and a write holds payments and paid
//! content. It binds them inside a transaction, which takes four round trips.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use sqlx::{
    Connection, Executor, PgConnection, PgPool, Postgres, Row as _, ValueRef, pool::PoolConnection,
    postgres::PgRow,
};
use tokio::time::{Instant, timeout_at};

use crate::{
    error::{CallError, has_code},
    row::{Row, Rows, boxed},
    statement::{Statement, checked},
};

/// The server cancels a statement at its deadline. One that has not said so this much later is
/// taken to have vanished.
const GRACE: Duration = Duration::from_secs(1);
const QUERY_CANCELED: &[&str] = &["57014"];
const LOCK_NOT_AVAILABLE: &[&str] = &["55P03"];
/// `read_only_sql_transaction`.
const READ_ONLY: &[&str] = &["25006"];

pub(crate) struct Calls {
    pub(super) pool: PgPool,
    /// The one that the URL named.
    pub(super) schema: Option<String>,
    /// Where start-up found the tables, and then the rest of its path, as the server quoted them.
    search_path: String,
    /// An expression for whether the server has stopped being the primary, and so can be stale.
    is_demoted: &'static str,
    /// Advisory locks that no write of this store is using. See [`WriteLock`].
    free_locks: Mutex<Vec<i64>>,
}

impl Calls {
    pub(super) fn new(pool: PgPool, schema: Option<String>, search_path: String, is_read_only: bool) -> Self {
        // A standby is read-only, and so is a primary that a failover has fenced. But so is the role
        // of an operator who only looks, and that shows at start-up.
        let is_demoted = if is_read_only {
            "pg_is_in_recovery()"
        } else {
            "current_setting('transaction_read_only') = 'on'"
        };
        Self { pool, schema, search_path, is_demoted, free_locks: Mutex::default() }
    }

    pub(crate) async fn read(
        self: Arc<Self>,
        statement: Statement,
        timeout: Duration,
    ) -> Result<Rows, CallError> {
        let deadline = Instant::now() + timeout;
        let mut connection = self.acquire(deadline, timeout).await?;
        finish_apart(deadline, timeout, async move {
            let outcome =
                timeout_at(deadline + GRACE, self.select(&mut connection, &statement, deadline)).await;
            release(connection, outcome.unwrap_or(Err(CallError::TimedOut(timeout))), timeout)
        })
        .await
    }

    pub(crate) async fn write(
        self: Arc<Self>,
        statement: Statement,
        timeout: Duration,
        lock_timeout: Duration,
    ) -> Result<Rows, CallError> {
        let deadline = Instant::now() + timeout;
        let mut connection = self.acquire(deadline, timeout).await?;
        finish_apart(deadline, timeout, async move {
            let commit = self.commit(&mut connection, &statement, deadline, lock_timeout);
            let outcome = timeout_at(deadline + GRACE, commit).await;
            release(connection, outcome.unwrap_or(Err(CallError::TimedOut(timeout))), timeout)
        })
        .await
    }

    /// A connection being made is left to finish and join the pool. If it were dropped with the call,
    /// a server that is slower to connect to than the timeout could never be used.
    async fn acquire(
        &self,
        deadline: Instant,
        timeout: Duration,
    ) -> Result<PoolConnection<Postgres>, CallError> {
        let acquire = self.pool.acquire();
        finish_apart(deadline, timeout, async { Ok(acquire.await?) }).await
    }

    async fn select(
        &self,
        connection: &mut PgConnection,
        statement: &Statement,
        deadline: Instant,
    ) -> Result<Rows, CallError> {
        // The statements of one message are one transaction. Without the cursor, a response would come
        // back in hex.
        let message = format!(
            "{}; SELECT {}; DECLARE x402_read BINARY NO SCROLL CURSOR FOR {}; FETCH ALL FROM x402_read",
            self.local_settings(deadline),
            self.is_demoted,
            statement.with_literals()
        );
        let mut rows = connection.fetch_all(sqlx::raw_sql(checked(message))).await?.into_iter();
        if rows.next().ok_or(sqlx::Error::RowNotFound)?.try_get(0)? {
            return Err(CallError::Demoted);
        }
        Ok(rows.map(boxed).collect())
    }

    async fn commit(
        &self,
        connection: &mut PgConnection,
        statement: &Statement,
        deadline: Instant,
        lock_timeout: Duration,
    ) -> Result<Rows, CallError> {
        let query = statement.for_postgres()?;
        let lock = WriteLock::take(self);
        // The limit on idling frees the row if this process freezes or is cut off before it commits.
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; {}; SET LOCAL lock_timeout = {};
             SET LOCAL idle_in_transaction_session_timeout = {};
             SELECT pg_advisory_xact_lock({}), CASE current_setting('synchronous_commit')
                 WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END",
            self.local_settings(deadline),
            millis(lock_timeout),
            millis(lock_timeout + GRACE),
            lock.id
        );
        let mut transaction = connection.begin_with(checked(begin)).await?;
        let changed = query.persistent(false).map(boxed).fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(changed)
    }

    fn local_settings(&self, deadline: Instant) -> String {
        format!(
            "SET LOCAL statement_timeout = {}; SET LOCAL search_path = {}",
            millis(deadline.duration_since(Instant::now())),
            self.search_path
        )
    }

    fn free_locks(&self) -> MutexGuard<'_, Vec<i64>> {
        self.free_locks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

// A read's row comes from a binary cursor. The driver would take its values for text, so it decodes none of them.
impl Row for PgRow {
    fn optional_bytes(&self, column: usize) -> Result<Option<&[u8]>, CallError> {
        let value = self.try_get_raw(column)?;
        Ok((!value.is_null()).then(|| value.as_bytes()).transpose().map_err(sqlx::Error::Decode)?)
    }

    fn optional_integer(&self, column: usize) -> Result<Option<i64>, CallError> {
        let decode = |bytes: &[u8]| match bytes {
            [flag] => Ok(i64::from(*flag)),
            _ => bytes.try_into().map(i64::from_be_bytes).map_err(|_| CallError::Corrupt),
        };
        self.optional_bytes(column)?.map(decode).transpose()
    }
}

/// An advisory lock that a write holds until it has committed.
///
/// No timeout ends a commit that waits for a standby or a disk, and its backend stays after we hang
/// up. The next write that takes this lock then waits for it, where it can be cancelled. A lock is only
/// in use together with a connection, so no more backends are left behind than the pool has places.
struct WriteLock<'a> {
    calls: &'a Calls,
    id: i64,
}

impl<'a> WriteLock<'a> {
    fn take(calls: &'a Calls) -> Self {
        let id = calls.free_locks().pop().unwrap_or_else(rand::random);
        Self { calls, id }
    }
}

impl Drop for WriteLock<'_> {
    fn drop(&mut self) {
        self.calls.free_locks().push(self.id);
    }
}

/// Answers by the deadline, and lets `work` run on past it, or past the caller's going.
async fn finish_apart<T: Send + 'static>(
    deadline: Instant,
    timeout: Duration,
    work: impl Future<Output = Result<T, CallError>> + Send + 'static,
) -> Result<T, CallError> {
    let joined = timeout_at(deadline, tokio::spawn(work)).await.map_err(|_| CallError::TimedOut(timeout))?;
    joined.map_err(|error| sqlx::Error::from(io::Error::from(error)))?
}

/// Keeps a connection only if a primary has answered on it. The pool would wait for ever on a silent
/// one, and would keep one to a former primary although a new one could reach its successor.
fn release<T>(
    mut connection: PoolConnection<Postgres>,
    outcome: Result<T, CallError>,
    timeout: Duration,
) -> Result<T, CallError> {
    let is_sound = match &outcome {
        Ok(_) => true,
        Err(CallError::Driver(error @ sqlx::Error::Database(_))) => !has_code(error, READ_ONLY),
        Err(_) => false,
    };
    if is_sound {
        // Dropping it does the same, but sets no limit on the ping that the pool then sends.
        tokio::spawn(tokio::time::timeout(timeout + GRACE, connection.return_to_pool()));
    } else {
        drop(connection.detach());
    }
    match outcome {
        Err(CallError::Driver(error)) if has_code(&error, QUERY_CANCELED) => {
            Err(CallError::TimedOut(timeout))
        }
        Err(CallError::Driver(error)) if has_code(&error, LOCK_NOT_AVAILABLE) => {
            Err(CallError::Locked(timeout))
        }
        outcome => outcome,
    }
}

/// Never 0, which turns a timeout off.
fn millis(duration: Duration) -> u128 {
    duration.as_millis() + 1
}
