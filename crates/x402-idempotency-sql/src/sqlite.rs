//! What is particular to SQLite.

use std::{
    fs, io,
    path::Path,
    slice,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use sqlx::{
    Row as _, Sqlite, SqliteConnection, SqlitePool,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteRow, SqliteSynchronous},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use crate::{
    ConnectError, SqlStoreBuilder, Warning,
    database::{Backend, Dialect, Opened, START_TIMEOUT, start_within},
    error::{CallError, has_code, invalid_settings},
    row::{Row, Rows, boxed},
    schema,
    statement::{Statement, checked},
};

/// Rows of a kilobyte or two waste a third of the usual 4 KiB page.
const PAGE_BYTES: u32 = 16 * 1024;
const MOST_WRITES_PER_COMMIT: usize = 128;
/// Each kind of write has a text for each size of its group.
const WRITING_STATEMENTS: usize = 160;
const SYNCHRONOUS_FULL: i64 = 2;
/// `SQLITE_BUSY`, alone and during recovery.
const BUSY: &[&str] = &["5", "261"];

pub(crate) async fn connect(url: &str, settings: &SqlStoreBuilder) -> Result<Opened, ConnectError> {
    if url.contains('?') {
        return Err(invalid_settings(
            "a SQLite URL's parameters are table, timeout_ms, max_connections and max_bytes",
        ));
    }
    let options: SqliteConnectOptions =
        url.parse().map_err(|_| invalid_settings("a SQLite URL is sqlite://PATH"))?;
    let path = options.get_filename();
    if path.as_os_str().is_empty() || path.to_string_lossy().starts_with("file:") {
        return Err(invalid_settings(
            "a SQLite URL must name a file: sqlite://PATH. For no file, use `MemoryStore`",
        ));
    }
    if settings.create {
        create_private(path).map_err(|error| ConnectError::Unavailable {
            source: format!("cannot create {}: {error}", path.display()).into(),
        })?;
    } else if !path.exists() {
        return Err(settings.tables.missing());
    }

    let options =
        options.synchronous(SqliteSynchronous::Full).pragma("fullfsync", "ON").busy_timeout(START_TIMEOUT);
    let pool = |connections| SqlitePoolOptions::new().max_connections(connections).test_before_acquire(false);
    // Without `secure_delete`, an erased response would stay readable in the file's free pages.
    let writing = options
        .clone()
        .pragma("secure_delete", "ON")
        .pragma("temp_store", "MEMORY")
        .statement_cache_capacity(WRITING_STATEMENTS)
        .page_size(PAGE_BYTES)
        .journal_mode(SqliteJournalMode::Wal);
    let deadline = Instant::now() + START_TIMEOUT;
    let writer = loop {
        // Two processes that turn a new file to WAL together get "busy" at once, with no wait.
        match pool(1).connect_with(writing.clone()).await {
            Err(error) if has_code(&error, BUSY) && Instant::now() < deadline => {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            outcome => break outcome?,
        }
    };
    open(pool(settings.max_connections).connect_lazy_with(options), writer, settings).await
}

pub(crate) async fn open(
    readers: SqlitePool,
    writer: SqlitePool,
    settings: &SqlStoreBuilder,
) -> Result<Opened, ConnectError> {
    let (queue, jobs) = mpsc::channel(MOST_WRITES_PER_COMMIT);
    tokio::spawn(write_in_groups(writer, jobs));
    Arc::new(File { readers, queue }).open_beside(settings).await
}

/// SQLite would make the file readable by all. Its `-wal` and `-shm` take this one's permissions.
fn create_private(path: &Path) -> io::Result<()> {
    // Closing a file drops every lock that the process has on it, so no other store of this process
    // may get as far as locking it first.
    static CREATING: Mutex<()> = Mutex::new(());
    let _creating = CREATING.lock();
    let mut options = fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

async fn prepare(pool: &SqlitePool, settings: &SqlStoreBuilder) -> Result<Vec<Warning>, ConnectError> {
    let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
    let synchronous: i64 = sqlx::query_scalar("PRAGMA synchronous").fetch_one(&mut *transaction).await?;
    schema::migrate::<Sqlite>(&mut transaction, Dialect::Sqlite, settings).await?;
    transaction.commit().await?;
    Ok(Vec::from_iter((synchronous < SYNCHRONOUS_FULL).then_some(Warning::LazySync)))
}

/// SQLite has one writer, and each commit waits for the disk. Writes that queue up meanwhile share
/// the next commit.
struct File {
    readers: SqlitePool,
    queue: mpsc::Sender<Job>,
}

struct Job {
    statement: Statement,
    done: oneshot::Sender<sqlx::Result<Rows>>,
}

#[async_trait]
impl Backend for File {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    async fn read(self: Arc<Self>, statement: Statement, timeout: Duration) -> Result<Rows, CallError> {
        let query = statement.for_sqlite()?;
        within(timeout, query.map(boxed).fetch_all(&self.readers)).await
    }

    async fn write(
        self: Arc<Self>,
        statement: Statement,
        timeout: Duration,
        _: Duration,
    ) -> Result<Rows, CallError> {
        let (done, outcome) = oneshot::channel();
        let writing = async {
            self.queue.send(Job { statement, done }).await.map_err(|_| sqlx::Error::WorkerCrashed)?;
            outcome.await.map_err(|_| sqlx::Error::WorkerCrashed)?
        };
        within(timeout, writing).await
    }

    async fn open_beside(self: Arc<Self>, settings: &SqlStoreBuilder) -> Result<Opened, ConnectError> {
        let warnings = start_within(START_TIMEOUT, prepare(&self.readers, settings)).await?;
        // The writer would go on compiling the triggers that it knew before, and fail on a table that they lacked.
        let reread = Statement::new(&checked("SELECT count(*) FROM sqlite_schema".into()), []);
        self.clone().write(reread, START_TIMEOUT, START_TIMEOUT).await?;
        Ok(Opened { backend: self, warnings })
    }
}

impl Row for SqliteRow {
    fn optional_bytes(&self, column: usize) -> Result<Option<&[u8]>, CallError> {
        Ok(self.try_get(column)?)
    }

    fn optional_integer(&self, column: usize) -> Result<Option<i64>, CallError> {
        Ok(self.try_get(column)?)
    }
}

async fn within<T>(timeout: Duration, call: impl Future<Output = sqlx::Result<T>>) -> Result<T, CallError> {
    Ok(tokio::time::timeout(timeout, call).await.map_err(|_| CallError::TimedOut(timeout))??)
}

async fn write_in_groups(pool: SqlitePool, mut queue: mpsc::Receiver<Job>) {
    let mut jobs = Vec::new();
    while queue.recv_many(&mut jobs, MOST_WRITES_PER_COMMIT).await > 0 {
        jobs.retain(|job| !job.done.is_closed());
        if jobs.len() > 1
            && let Ok(changes) = commit_together(&pool, &jobs).await
        {
            for (job, changed) in jobs.drain(..).zip(changes) {
                let _ = job.done.send(Ok(changed));
            }
        }
        // After a failure too, so that each write gets an answer of its own.
        for job in jobs.drain(..).filter(|job| !job.done.is_closed()) {
            let outcome = match job.statement.parts().count() {
                1 => async { execute(&mut *pool.acquire().await?, &job.statement).await }.await,
                _ => commit_together(&pool, slice::from_ref(&job))
                    .await
                    .map(|all| all.into_iter().flatten().collect()),
            };
            let _ = job.done.send(outcome);
        }
    }
}

async fn commit_together(pool: &SqlitePool, jobs: &[Job]) -> sqlx::Result<Vec<Rows>> {
    let mut connection = pool.acquire().await?;
    let outcome = async {
        let mut transaction = sqlx::Connection::begin_with(&mut *connection, "BEGIN IMMEDIATE").await?;
        let mut changes = Vec::with_capacity(jobs.len());
        for job in jobs {
            changes.push(execute(&mut transaction, &job.statement).await?);
        }
        transaction.commit().await.map(|()| changes)
    }
    .await;
    if outcome.is_err() {
        // If the rollback failed too, later writes would join a transaction that never commits.
        connection.close().await?;
    }
    outcome
}

async fn execute(connection: &mut SqliteConnection, statement: &Statement) -> sqlx::Result<Rows> {
    let mut rows = Rows::new();
    for part in statement.parts() {
        rows.extend(part.for_sqlite()?.map(boxed).fetch_all(&mut *connection).await?);
    }
    Ok(rows)
}
