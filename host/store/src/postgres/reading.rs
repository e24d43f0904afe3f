//! Reading records through a [`Cache`].

use std::cell::RefCell;
use std::io;

use tokio_postgres::Row;
use towline_proto::store::{Direction, Entries, Source};

use super::cache::{Cache, after};
use super::connection::{Connection, PATIENCE, Values};
use super::url::Database;

/// With its neighbours' keys, which show that the new keys of later calls are free without asking.
const ONE: &str = "SELECT (SELECT record FROM towline_records WHERE key = $1),
    (SELECT key FROM towline_records WHERE key < $1 ORDER BY key DESC LIMIT 1),
    (SELECT key FROM towline_records WHERE key > $1 ORDER BY key LIMIT 1)";
const ASCENDING: &str =
    "SELECT key, record FROM towline_records WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3";
const DESCENDING: &str =
    "SELECT key, record FROM towline_records WHERE key >= $1 AND key < $2 ORDER BY key DESC LIMIT $3";
/// One statement reads no more, so that each fits in its time.
const PAGE: usize = 1000;

pub(super) trait Queries {
    fn query(&mut self, text: &'static str, values: Values) -> io::Result<Vec<Row>>;
}

pub(super) struct Reader<Q> {
    pub(super) queries: RefCell<Q>,
    pub(super) cache: RefCell<Cache>,
}

fn text(key: Vec<u8>) -> io::Result<String> {
    String::from_utf8(key).map_err(io::Error::other)
}

impl<Q: Queries> Reader<Q> {
    pub(super) fn new(queries: Q) -> Self {
        Self { queries: RefCell::new(queries), cache: RefCell::default() }
    }

    fn page(&self, start: &str, end: &str, direction: Direction, limit: usize) -> Entries {
        if let Some(known) = self.cache.borrow().range(start, end, direction, limit) {
            return Ok(known);
        }
        let query = if direction == Direction::Ascending { ASCENDING } else { DESCENDING };
        let rows =
            self.queries.borrow_mut().query(query, &[&start.as_bytes(), &end.as_bytes(), &(limit as i64)])?;
        let found: Vec<_> =
            rows.iter().map(|row| Ok((text(row.get(0))?, row.get(1)))).collect::<io::Result<_>>()?;
        let (start, end) = match (found.get(limit - 1), direction) {
            (None, _) => (start.into(), end.into()),
            (Some((last, _)), Direction::Ascending) => (start.into(), after(last)),
            (Some((last, _)), Direction::Descending) => (last.clone(), end.into()),
        };
        self.cache.borrow_mut().learn(start, end, found.clone());
        Ok(found)
    }
}

impl<Q: Queries> Source for Reader<Q> {
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        if let Some(known) = self.cache.borrow().get(key) {
            return Ok(known);
        }
        let row = self.queries.borrow_mut().query(ONE, &[&key.as_bytes()])?.remove(0);
        let [record, before, next] = [0, 1, 2].map(|column| row.get::<_, Option<Vec<u8>>>(column));
        let start = before.map(text).transpose()?.map(|before| after(&before)).unwrap_or_default();
        let end = next.map(text).transpose()?.unwrap_or_else(|| after(key));
        self.cache.borrow_mut().learn(
            start,
            end,
            Vec::from_iter(record.clone().map(|record| (key.into(), record))),
        );
        Ok(record)
    }

    fn range(&self, low: &str, high: &str, direction: Direction, limit: usize) -> Entries {
        let (mut start, mut end, mut found) = (after(low), high.to_owned(), Vec::new());
        while start < end && found.len() < limit {
            let wanted = PAGE.min(limit - found.len());
            let page = self.page(&start, &end, direction, wanted)?;
            match (page.get(wanted - 1), direction) {
                (None, _) => start.clone_from(&end),
                (Some((last, _)), Direction::Ascending) => start = after(last),
                (Some((last, _)), Direction::Descending) => end.clone_from(last),
            }
            found.extend(page);
        }
        Ok(found)
    }
}

/// A transaction of its own, or why there is none.
pub(super) struct Frozen(Result<Connection, String>);

impl Frozen {
    pub(super) fn begin(database: &Database) -> Self {
        let begun = Connection::open(database).and_then(|mut connection| {
            // The first query fixes what the transaction sees.
            connection
                .run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT FROM towline_head")
                .map(|()| connection)
        });
        Self(begun.map_err(|cause| cause.to_string()))
    }
}

impl Queries for Frozen {
    fn query(&mut self, text: &'static str, values: Values) -> io::Result<Vec<Row>> {
        self.0.as_mut().map_err(|cause| io::Error::other(cause.clone()))?.query_within(
            10 * PATIENCE,
            text,
            values,
        )
    }
}
