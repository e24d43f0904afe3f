//! A host's hold on the role. Safety never rests on it, since each commit names its term. It tells a host when to
//! stop speaking, and a standby when to begin.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use towline_proto::{MachineId, Result};

use super::connection::{Connection, Values};
use super::head::away;
use super::url::Database;

const BEAT: Duration = Duration::from_millis(500);
/// How long a host trusts its last renewal.
const TRUSTED: Duration = Duration::from_secs(3);
/// How long a standby must see no sign of life. Each measures on its own clock.
pub const LAPSE: Duration = Duration::from_secs(4);

pub(super) const RENEW: &str = "UPDATE towline_head SET beats = beats + 1 WHERE term = $1 RETURNING 1";

/// On both clocks, since the steady one stands still while a machine sleeps.
#[derive(Clone, Copy)]
pub(super) struct Moment(Instant, SystemTime);

impl Moment {
    pub(super) fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }
}

#[derive(Clone)]
pub struct Lease {
    database: Arc<Mutex<Database>>,
    pub(super) term: i64,
    /// When the last renewal was asked for. None once the lease has ended.
    renewed: Arc<Mutex<Option<Moment>>>,
}

impl Lease {
    /// It is renewed in the background until it ends, however long the writer spends on one group.
    pub(super) fn begin(database: Database, term: i64, asked: Moment) -> io::Result<Self> {
        let lease = Self {
            database: Arc::new(Mutex::new(database)),
            term,
            renewed: Arc::new(Mutex::new(Some(asked))),
        };
        let kept = lease.clone();
        std::thread::Builder::new().name("lease".into()).spawn(move || kept.keep())?;
        Ok(lease)
    }

    fn keep(&self) {
        let mut open = None;
        loop {
            std::thread::sleep(BEAT);
            if self.renewed().is_none() {
                return;
            }
            let Ok(mut connection) = open.take().map_or_else(|| Connection::open(&self.database()), Ok)
            else {
                continue;
            };
            let asked = Moment::now();
            match connection.query(RENEW, &[&self.term]) {
                Ok(rows) if rows.is_empty() => return self.end(),
                Ok(_) => {
                    self.renew(asked);
                    open = Some(connection);
                }
                Err(_) => {}
            }
        }
    }

    pub(super) fn database(&self) -> Database {
        self.database.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Makes every later connection to `database`, if that leads to this very term, as it does with a new password.
    pub fn redirect(&self, database: Database) -> Result<()> {
        let renewed = Connection::open(&database).and_then(|mut it| it.query(RENEW, &[&self.term]));
        if renewed.map_err(away)?.is_empty() {
            return Err(away("its URL now leads to another database"));
        }
        *self.database.lock().unwrap_or_else(PoisonError::into_inner) = database;
        Ok(())
    }

    fn renewed(&self) -> MutexGuard<'_, Option<Moment>> {
        self.renewed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn renew(&self, asked: Moment) {
        if let Some(last) = self.renewed().as_mut().filter(|last| last.0 < asked.0) {
            *last = asked;
        }
    }

    pub(super) fn end(&self) {
        *self.renewed() = None;
    }

    /// Whether no standby can have taken over yet.
    pub fn is_current(&self) -> bool {
        self.renewed().is_some_and(|Moment(steady, wall)| {
            steady.elapsed().max(wall.elapsed().unwrap_or_default()) < TRUSTED
        })
    }

    fn change(&self, statement: &'static str, values: Values) -> Result<()> {
        match Connection::open(&self.database())
            .and_then(|mut it| it.query(statement, values))
            .map_err(away)?
            .len()
        {
            0 => Err(away("another host has taken it over")),
            _ => Ok(()),
        }
    }

    /// Ends this term, and lets `machine` begin one at once.
    pub fn hand_over(&self, machine: &MachineId) -> Result<()> {
        const HAND_OVER: &str = "UPDATE towline_head SET holder = $2, term = $3 WHERE term = $1 RETURNING 1";
        self.change(HAND_OVER, &[&self.term, &machine.as_str(), &fastrand::i64(..)]).inspect(|()| self.end())
    }

    /// Keeps any standby from taking the record, which is about to be served from elsewhere.
    pub fn withdraw(&self) -> Result<()> {
        self.change("UPDATE towline_head SET is_whole = false WHERE term = $1 RETURNING 1", &[&self.term])
    }

    /// Deletes the tables of a record that has been [withdrawn](Self::withdraw).
    pub fn delete_record(&self) -> Result<()> {
        self.withdraw()?;
        Connection::open(&self.database())
            .and_then(|mut it| it.run("DROP TABLE towline_head, towline_records"))
            .map_err(away)
    }
}
