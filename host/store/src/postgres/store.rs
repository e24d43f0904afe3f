//! The writer's store. A commit is one statement, which changes nothing unless its term and its number are the head's.

use std::io;
use std::time::{Duration, Instant};

use tokio_postgres::Row;
use towline_proto::store::{Batch, Direction, Entries, Source};

use super::connection::{Connection, PATIENCE, Values};
use super::head::{Head, away};
use super::lease::{Lease, Moment, RENEW};
use super::reading::{Frozen, Queries, Reader};
use crate::mark::Mark;
use crate::store::{Fault, Fence, Snapshot, Store};

const COMMIT: &str = "WITH head AS (
        UPDATE towline_head SET commits = commits + 1, is_behind = false WHERE term = $1 AND commits = $2 RETURNING 1),
    written AS (
        INSERT INTO towline_records SELECT * FROM unnest($3::bytea[], $4::bytea[]) WHERE EXISTS (SELECT FROM head)
        ON CONFLICT (key) DO UPDATE SET record = excluded.record),
    deleted AS (DELETE FROM towline_records WHERE key = ANY ($5::bytea[]) AND EXISTS (SELECT FROM head))
    SELECT FROM head";

/// How long a lost connection is tried again before the host gives its callers an error.
const RECONNECTING: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(100);
/// A large commit has a second more for each of these.
const BYTES_A_SECOND: usize = 256 << 10;

pub struct Postgres {
    reader: Reader<Session>,
    mark: Mark,
    is_behind: bool,
}

struct Session {
    connection: Connection,
    lease: Lease,
    commits: i64,
    /// Why nothing more can be read or written.
    end: Option<Fault>,
}

impl Session {
    /// Gives the number of commits, if this is still the writer and the database has lost none.
    fn verify(&mut self) -> Result<i64, Fault> {
        match Head::read(&mut self.connection).map_err(Fault::Away)? {
            Some(head) if head.term != self.lease.term => Err(Fault::fenced()),
            Some(head) if head.commits >= self.commits => Ok(head.commits),
            _ => Err(Fault::Away(away("it has lost commits that it had acknowledged"))),
        }
    }

    /// Runs a statement that is safe to repeat, on a new connection if this one fails.
    fn repeat(&mut self, patience: Duration, text: &'static str, values: Values) -> Result<Vec<Row>, Fault> {
        self.end.clone().map_or(Ok(()), Err)?;
        let ran = self.connection.query_within(patience, text, values).or_else(|cause| {
            tracing::warn!("the database did not answer: {cause}");
            let since = Instant::now();
            self.connection = loop {
                match Connection::open(&self.lease.database()) {
                    Ok(connection) => break connection,
                    Err(_) if since.elapsed() < RECONNECTING => std::thread::sleep(PAUSE),
                    Err(cause) => return Err(Fault::Away(away(cause))),
                }
            };
            self.verify()?;
            self.connection.query_within(patience, text, values).map_err(|cause| Fault::Away(away(cause)))
        });
        ran.map_err(|fault| self.fail(fault))
    }

    fn fail(&mut self, fault: Fault) -> Fault {
        self.lease.end();
        self.end.insert(fault).clone()
    }
}

impl Queries for Session {
    fn query(&mut self, text: &'static str, values: Values) -> io::Result<Vec<Row>> {
        self.repeat(PATIENCE, text, values).map_err(|fault| io::Error::other(fault.into_error().message))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.lease.end();
    }
}

impl Postgres {
    pub(super) fn new(
        connection: Connection,
        lease: Lease,
        mark: Mark,
        commits: i64,
        is_behind: bool,
    ) -> Self {
        Self { reader: Reader::new(Session { connection, lease, commits, end: None }), mark, is_behind }
    }

    pub fn lease(&self) -> Lease {
        self.reader.queries.borrow().lease.clone()
    }

    /// Whether it was taken with fewer commits than had been acknowledged. That stays noted until the next commit.
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }
}

impl Store for Postgres {
    fn commit(&mut self, fence: &Fence, batch: Batch) -> Result<(), Fault> {
        if batch.is_empty() {
            return Ok(());
        }
        fence.check(self).or_else(|fault| self.check().and(Err(fault)))?;
        let (mut keys, mut records, mut deleted) = (Vec::new(), Vec::new(), Vec::new());
        for (key, record) in &batch {
            if record.is_some() { &mut keys } else { &mut deleted }.push(key.as_bytes());
            records.extend(record.as_deref());
        }
        let bytes: usize = keys.iter().chain(&records).chain(&deleted).map(|bytes| bytes.len()).sum();
        let patience = PATIENCE + Duration::from_secs((bytes / BYTES_A_SECOND) as u64);

        let (session, asked) = (self.reader.queries.get_mut(), Moment::now());
        let (term, before) = (session.lease.term, session.commits);
        let committed =
            session.repeat(patience, COMMIT, &[&term, &before, &keys, &records, &deleted]).and_then(|rows| {
                // With no row, it may have been made by a first try whose answer was lost.
                let commits = if rows.is_empty() { session.verify()? } else { before + 1 };
                if commits == before + 1 { Ok(()) } else { Err(Fault::fenced()) }
            });
        committed.map_err(|fault| session.fail(fault).with_unknown_effects())?;
        session.commits += 1;
        session.lease.renew(asked);
        if let Err(cause) = self.mark.set(session.commits as u64) {
            tracing::warn!("cannot update the database's mark: {cause}");
        }
        batch.into_iter().for_each(|(key, record)| self.reader.cache.get_mut().write(key, record));
        Ok(())
    }

    fn snapshot(&mut self) -> Snapshot {
        Box::new(Reader::new(Frozen::begin(&self.reader.queries.get_mut().lease.database())))
    }

    /// A host that was frozen or cut off must not answer from what it remembers.
    fn check(&self) -> Result<(), Fault> {
        let (mut session, asked) = (self.reader.queries.borrow_mut(), Moment::now());
        let term = session.lease.term;
        if session.lease.is_current() {
            return Ok(());
        }
        if session.repeat(PATIENCE, RENEW, &[&term])?.is_empty() {
            return Err(session.fail(Fault::fenced()));
        }
        session.lease.renew(asked);
        Ok(())
    }
}

impl Source for Postgres {
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        self.reader.get(key)
    }

    fn range(&self, low: &str, high: &str, direction: Direction, limit: usize) -> Entries {
        self.reader.range(low, high, direction, limit)
    }
}
