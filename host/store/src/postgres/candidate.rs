//! A machine that may become the writer: it watches the database, and takes it over.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use towline_proto::store::Source;
use towline_proto::{Code, Error, HostId, MachineId, Result, Time};

use super::connection::Connection;
use super::head::{Head, TABLES, VERSION, away};
use super::lease::{Lease, Moment};
use super::reading::{Frozen, Reader};
use super::store::Postgres;
use super::url::Database;
use crate::mark::Mark;

/// In the home: the most commits that this machine has seen the database have.
const MARK: &str = "database.mark";

const TAKE: &str = "UPDATE towline_head SET holder = $1, term = $2, is_whole = true,
        is_behind = is_behind OR commits < $3, commits = CASE WHEN commits < $3 THEN $4 ELSE commits END
    WHERE term = $5 AND (holder = $1 OR (beats, commits) = ($6, $7)) RETURNING commits, is_behind";
/// A host that was cut off in the middle of sending a statement would hold the row until its connection died.
const FREE_ROW: &str = "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE relation = 'towline_head'::regclass AND datname = current_database() AND mode = 'RowExclusiveLock'
    AND wait_event = 'ClientRead' AND application_name = 'towline'";
const BEGIN: &str =
    "INSERT INTO towline_head VALUES ($1, $2, $3, $4, 0, $5, false, false) ON CONFLICT (is_only)
    DO UPDATE SET holder = $3, term = $4, commits = $5, is_behind = false
    WHERE towline_head.host = $2 AND NOT towline_head.is_whole RETURNING 1";

pub struct Candidate {
    database: Database,
    connection: Connection,
    host: HostId,
    machine: MachineId,
    mark: PathBuf,
    seen: i64,
}

/// A count that is above any that another machine may have noted.
fn count_from_clock(seen: i64) -> i64 {
    (seen + 1).max(Time::from(SystemTime::now()).millis() as i64 * 1000)
}

impl Candidate {
    pub fn connect(database: Database, home: &Path, host: HostId, machine: MachineId) -> Result<Self> {
        let (connection, mark) = (Connection::open(&database).map_err(away)?, home.join(MARK));
        let seen = fs::read_to_string(&mark).ok().and_then(|text| Mark::parse(&text)).unwrap_or(0) as i64;
        Ok(Self { database, connection, host, machine, mark, seen })
    }

    fn mark(&self) -> Result<Mark> {
        let file = File::options().create(true).write(true).truncate(false).open(&self.mark);
        file.map(Mark).map_err(Error::io(format_args!("cannot write {}", self.mark.display())))
    }

    /// A database with no record, or with another host's, is never taken for a new one.
    pub fn look(&mut self) -> Result<Head> {
        let head =
            Head::read(&mut self.connection)?.filter(|head| head.host == self.host).ok_or_else(|| {
                Error::new(
                    Code::StoreFailed,
                    format!("the database does not hold the record of {}", self.host),
                )
                .next("Check its URL, or restore the database")
            })?;
        if head.commits > self.seen {
            self.seen = head.commits;
            _ = self.mark().map(|mut mark| mark.set(head.commits as u64));
        }
        Ok(head)
    }

    /// The records as they are now.
    pub fn records(&self) -> impl Source + use<> {
        Reader::new(Frozen::begin(&self.database))
    }

    /// None if another has taken it first, or if its holder is another machine and has stirred since `seen`.
    pub fn take(mut self, seen: &Head) -> Result<Option<Postgres>> {
        self.connection.query(FREE_ROW, &[]).map_err(away)?;
        let (term, asked, above) = (fastrand::i64(..), Moment::now(), count_from_clock(self.seen));
        let values: [&(dyn tokio_postgres::types::ToSql + Sync); 7] =
            [&self.machine.as_str(), &term, &self.seen, &above, &seen.term, &seen.beats, &seen.commits];
        let taken = self.connection.query(TAKE, &values).map_err(away)?.pop();
        taken.map(|row| self.become_writer(term, asked, row.get(0), row.get(1))).transpose()
    }

    /// Refuses a database that [`Self::create`] would.
    pub fn require_free(&mut self) -> Result<()> {
        let whose = match Head::read(&mut self.connection)? {
            Some(head) if head.host != self.host => format!("the record of another host, {}", head.host),
            Some(head) if head.is_whole => {
                "a record of this host, which may be newer than the one in use".into()
            }
            _ => return Ok(()),
        };
        Err(Error::new(Code::StoreFailed, format!("the database already holds {whose}"))
            .next("Use another database. To give that record up: DROP TABLE towline_head, towline_records"))
    }

    /// An empty store, which no standby takes until this machine has [taken](Self::take) it once.
    pub fn create(mut self) -> Result<Postgres> {
        self.require_free()?;
        self.connection.run(TABLES).map_err(away)?;
        let (term, asked, commits) = (fastrand::i64(..), Moment::now(), count_from_clock(self.seen));
        let begun = self
            .connection
            .query(BEGIN, &[&VERSION, &self.host.as_str(), &self.machine.as_str(), &term, &commits]);
        if begun.map_err(away)?.is_empty() {
            return Err(away("another host has just begun to use it"));
        }
        self.connection.run("TRUNCATE towline_records").map_err(away)?;
        self.become_writer(term, asked, commits, false)
    }

    fn become_writer(self, term: i64, asked: Moment, commits: i64, is_behind: bool) -> Result<Postgres> {
        let mark = self.mark()?;
        let lease = Lease::begin(self.database, term, asked).map_err(Error::io("cannot start a thread"))?;
        Ok(Postgres::new(self.connection, lease, mark, commits, is_behind))
    }
}
